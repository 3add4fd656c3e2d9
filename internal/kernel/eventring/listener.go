//go:build linux

package eventring

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/kernel/ktime"
	"github.com/weir/weir/policer"
)

// A Listener is one reader's place in an attachment's events. Renew and HasNews may be called beside the rest.
type Listener struct {
	state *Shared
	// penalties and notices say how far it has read.
	penalties, notices atomic.Uint64
	lapsed             atomic.Bool
	// missed is the sum of the program's counters at the last call of Lost.
	missed, overrun uint64
}

// Listen starts from now. The Listener is good until the handle is closed.
func (e *Events) Listen() *Listener {
	l := &Listener{state: e.state, missed: e.state.missed()}
	l.penalties.Store(atomic.LoadUint64(&e.state.Penalties))
	l.notices.Store(atomic.LoadUint64(&e.state.NoticesEnd))
	l.Renew()
	l.lapsed.Store(false)
	return l
}

func (s *Shared) missed() (sum uint64) {
	for cpu := range s.Missed {
		sum += atomic.LoadUint64(&s.Missed[cpu].Penalties)
	}
	return sum
}

// Renew keeps events coming for a few more seconds.
func (l *Listener) Renew() {
	nowNanos := ktime.Now().NowNanos
	if atomic.SwapUint64(&l.state.DeadlineNanos, nowNanos+uint64(renewalLasts)) <= nowNanos {
		l.lapsed.Store(true)
	}
}

// HasNews reports whether there are penalties or notices to read. It only reads memory.
func (l *Listener) HasNews() bool {
	return atomic.LoadUint64(&l.state.Penalties) != l.penalties.Load() || atomic.LoadUint64(&l.state.NoticesEnd) != l.notices.Load()
}

// Lost counts the events that were left out or overwritten since the last call. If the deadline
// has lapsed meanwhile, there may be more that nobody counted.
func (l *Listener) Lost() (count uint64, lapsed bool) {
	missed := l.state.missed()
	count = missed - l.missed + l.overrun
	l.missed, l.overrun = missed, 0
	return count, l.lapsed.Swap(false)
}

// Notices returns the new ones, oldest first.
func (l *Listener) Notices() [][]byte {
	start := noticePosition(l.notices.Load())
	notices, end := l.state.noticesSince(start)
	l.notices.Store(uint64(end))
	l.overrun += uint64(end.count() - start.count() - uint32(len(notices)))
	return notices
}

// A Penalty is one that has begun.
type Penalty struct {
	Time, Until time.Time
	Rule        string
	// Flow is that of the packet. Account, unless zero, says that it may be in a group.
	Flow    policer.Flow
	Account uint32
}

// Penalties returns the new ones, oldest first. Each slot's number is a seqlock.
func (l *Listener) Penalties() (penalties []Penalty) {
	read, given := l.penalties.Load(), atomic.LoadUint64(&l.state.Penalties)
	if given-read > penaltySlots {
		l.overrun += given - read - penaltySlots
		read = given - penaltySlots
	}
	unixOffsetNanos := ktime.Now().UnixOffsetNanos
	for ; read < given; read++ {
		shared := &l.state.Slots[read%penaltySlots]
		number := atomic.LoadUint64(&shared.Number)
		if number <= read {
			break // A CPU is still writing it.
		}
		slot := *shared
		if number == read+1 && loadAfterReading(&shared.Number) == number {
			penalties = append(penalties, slot.penalty(unixOffsetNanos))
		} else {
			l.overrun++
		}
	}
	l.penalties.Store(read)
	return penalties
}

func (s *penaltySlot) penalty(unixOffsetNanos int64) Penalty {
	format := table.KeyFormat{Fields: policer.Fields(s.Fields), PrefixBits: s.PrefixBits}
	return Penalty{
		Time: time.Unix(0, int64(s.AtNanos)+unixOffsetNanos), Until: time.Unix(0, int64(s.UntilNanos)+unixOffsetNanos),
		Rule: unix.ByteSliceToString(s.Rule[:]), Flow: format.Flow(&table.Key{Words: s.Key, Kind: table.Kind(s.KeyKind)}),
		Account: s.Account,
	}
}
