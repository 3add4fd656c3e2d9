package snapshot

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// A Shape says what is in a rule's tables. It is stored as JSON beside a program, like [table.Places].
type Shape struct {
	Rule string
	Per  Per
	// EntryBytes is the distance between entries, in both tables.
	EntryBytes int
	// KeyedBytes is how much of the table of keyed flows holds entries.
	KeyedBytes             int
	HasLongKey, HasPenalty bool
}

// ShapeOf returns that of a rule with a rate.
func ShapeOf(name string, r *compile.Rule) Shape {
	return Shape{
		Rule: name, Per: PerOf(&r.Key), EntryBytes: 1 << r.EntryShift, KeyedBytes: int(r.SetPages()) * table.PageBytes,
		HasLongKey: r.Key.Long, HasPenalty: r.Penalty.Nanos != 0,
	}
}

// A Source is a rule's tables, as any release laid them out. A program may be writing to them.
type Source struct {
	Shape
	Places          table.Places
	Keyed, Accounts []byte
	// Owners names the accounts. It is called only if one is penalized, since there may be very many.
	Owners func() []table.Owner
}

// Take returns a snapshot that reads the tables each time that its flows are asked for.
func (s *Source) Take(clock compile.Clock) (Snapshot, error) {
	if !s.isReadable() {
		return Snapshot{}, fmt.Errorf("the tables of rule %q are not as their description says", s.Rule)
	}
	return s.take(clock), nil
}

func (s *Source) isReadable() bool {
	p := &s.Places
	short, long := []int{p.Head, p.Packets[0], p.Packets[1]}, slices.Concat(p.Bytes[:], p.Key[:s.keyWords()], []int{p.CleanAt})
	if s.HasPenalty {
		short, long = append(short, p.Strikes), append(long, p.Penalty)
	}
	return slices.Min(slices.Concat(short, long)) >= 0 && slices.Max(short) <= s.EntryBytes-4 && slices.Max(long) <= s.EntryBytes-8 &&
		s.EntryBytes%8 == 0 && p.Head%4 == 0 && s.KeyedBytes >= 0 && s.KeyedBytes <= len(s.Keyed)
}

func (s *Source) keyWords() int {
	if s.HasLongKey {
		return len(s.Places.Key)
	}
	return 2
}

func (s *Source) take(clock compile.Clock) Snapshot {
	flows := func(yield func(*Flow) bool) {
		r := reading{Source: s, nowNanos: clock.NowNanos, entry: make([]byte, s.EntryBytes)}
		if r.accounts(yield) {
			r.keyed(yield)
		}
	}
	return Snapshot{Rule: s.Rule, Per: s.Per, TakenAtNanos: int64(clock.NowNanos) + clock.UnixOffsetNanos, Flows: flows}
}

// A reading is one pass over a source.
type reading struct {
	*Source
	nowNanos uint64
	// entry is a copy of the one that flow was read from.
	entry []byte
	flow  Flow
}

func (r *reading) accounts(yield func(*Flow) bool) bool {
	var owners []table.Owner
	for index := 0; r.HasPenalty && index < len(r.Accounts)/r.EntryBytes; index++ {
		live := r.Accounts[index*r.EntryBytes:][:r.EntryBytes]
		if r.penaltyEnd(live) <= r.nowNanos {
			continue
		}
		r.read(live)
		if !r.flow.Penalized {
			continue
		}
		if r.Per.Fields != policer.PerAll {
			if owners == nil {
				owners = r.Owners()
			}
			if index >= len(owners) || owners[index] == "" {
				continue
			}
			r.name(owners[index])
		}
		if !yield(&r.flow) {
			return false
		}
	}
	return true
}

func (r *reading) name(owner table.Owner) {
	if key, single := owner.Key(); single {
		r.flow.Key = key
	} else {
		r.flow.Group = string(owner)
	}
}

func (r *reading) keyed(yield func(*Flow) bool) {
	p, f := &r.Places, &r.flow
	for index := range r.KeyedBytes / r.EntryBytes {
		live := r.Keyed[index*r.EntryBytes:][:r.EntryBytes]
		if r.headOf(live)&p.KindMask == 0 {
			continue
		}
		head := r.read(live)
		f.Key.Kind = table.Kind(head & p.KindMask)
		for i, place := range p.Key[:r.keyWords()] {
			f.Key.Words[i] = binary.NativeEndian.Uint64(r.entry[place:])
		}
		if head&p.MemberMask == 0 {
			f.entry, f.index = r.entry, index
		} else {
			f.Penalized, f.CleanInNanos = false, min(f.CleanInNanos, 0)
		}
		if (f.Key.Kind == table.KindIPv4 || f.Key.Kind == table.KindIPv6) && !yield(f) {
			return
		}
	}
}

// penaltyEnd returns the end of an entry's latest penalty, or zero.
func (r *reading) penaltyEnd(entry []byte) uint64 {
	switch p := &r.Places; {
	case !r.HasPenalty:
	case p.Penalty != 0:
		return table.PenaltyEndIn(binary.NativeEndian.Uint64(entry[p.Penalty:]))
	case binary.NativeEndian.Uint32(entry[p.Strikes:]) == p.Penalized:
		return binary.NativeEndian.Uint64(entry[p.CleanAt:])
	}
	return 0
}

func (r *reading) headOf(live []byte) uint32 {
	return atomic.LoadUint32((*uint32)(unsafe.Pointer(&live[r.Places.Head])))
}

// read copies an entry as a seqlock's reader does, and fills in all of the flow but its name. It does
// not wait for a flow that is charged without a pause, whose copy may then be off by a packet.
func (r *reading) read(live []byte) (head uint32) {
	const attempts = 16
	p := &r.Places
	for range attempts {
		head = r.headOf(live)
		copy(r.entry, live)
		if head&p.LockMask == 0 && head == r.headOf(live) {
			break
		}
	}
	f := &r.flow
	endNanos := r.penaltyEnd(r.entry)
	*f = Flow{Penalized: endNanos > r.nowNanos}
	if !f.Penalized {
		endNanos = max(endNanos, binary.NativeEndian.Uint64(r.entry[p.CleanAt:]))
	}
	f.CleanInNanos = int64(endNanos - r.nowNanos)
	for i := range f.Counts {
		packets, bytes := binary.NativeEndian.Uint32(r.entry[p.Packets[i]:]), binary.NativeEndian.Uint64(r.entry[p.Bytes[i]:])
		f.Counts[i] = policer.Count{Packets: bytes>>p.CarryShift<<32 | uint64(packets), Bytes: bytes & (1<<p.CarryShift - 1)}
	}
	return head
}
