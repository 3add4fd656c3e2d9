//go:build linux

package eventring

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func TestEachNoticeIsReadWholeOrCountedAsLost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Both parts of the position are about to wrap around.
	const nearEnd = 1<<32 - 1000
	e := &Events{state: &Shared{NoticesBegun: nearEnd, NoticesEnd: uint64(positionAt(nearEnd, nearEnd))}}
	type reader struct {
		*Listener
		every, last, read int
	}
	readers := []*reader{{Listener: e.Listen(), every: 1}, {Listener: e.Listen(), every: 3}, {Listener: e.Listen(), every: 10}}
	text := func(n int) string { return fmt.Sprint(n, " ", strings.Repeat("x", n%200)) }
	var announced, written int
	for round := 1; round <= 300; round++ {
		count := random.IntN(500)
		e.Announce(count, func(yield func([]byte) bool) {
			for i := 1; i <= count && yield([]byte(text(announced+i))); i++ {
				written++
			}
		})
		announced += count
		if round%7 == 0 {
			// A writer is killed before it has stored the end.
			end := e.state.NoticesEnd
			e.Announce(1, func(yield func([]byte) bool) { yield([]byte(strings.Repeat("spoiled\n", 4000))) })
			e.state.NoticesEnd = end
		}
		for _, r := range readers {
			if round%r.every != 0 {
				continue
			}
			for _, notice := range r.Notices() {
				var n int
				if _, err := fmt.Sscan(string(notice), &n); err != nil || n <= r.last || string(notice) != text(n)+"\n" {
					t.Fatalf("read %q after notice %d", notice, r.last)
				}
				r.last, r.read = n, r.read+1
			}
		}
	}
	for _, r := range readers {
		if lost, _ := r.Lost(); r.read+int(lost) != announced || (r.read == written) != (r.every == 1) {
			t.Errorf("reading every %d rounds gave %d and lost %d, of %d written and %d announced",
				r.every, r.read, lost, written, announced)
		}
	}
}

func TestListenerWaitsForASlotAndCountsThoseOverwritten(t *testing.T) {
	e := &Events{state: new(Shared)}
	l := e.Listen()
	const given = penaltySlots + 10
	for n := range uint64(given) {
		e.state.Slots[n%penaltySlots] = penaltySlot{Number: n + 1, Fields: uint8(policer.PerAll)}
	}
	last := &e.state.Slots[(given-1)%penaltySlots]
	e.state.Penalties, last.Number = given, 0
	if got := len(l.Penalties()); got != penaltySlots-1 || !l.HasNews() {
		t.Errorf("read %d penalties beside one that is being written", got)
	}
	last.Number = given
	if got := len(l.Penalties()); got != 1 || l.HasNews() {
		t.Errorf("read %d more once it was whole", got)
	}
	if lost, lapsed := l.Lost(); lost != 10 || lapsed {
		t.Errorf("lost %d, lapsed %v", lost, lapsed)
	}

	e.state.DeadlineNanos -= uint64(renewalLasts + time.Nanosecond)
	if e.HasListeners() {
		t.Error("a listener that has not renewed still counts")
	}
	l.Renew()
	if _, lapsed := l.Lost(); !lapsed || !e.HasListeners() {
		t.Error("a late renewal must tell of the gap, and go on")
	}
}
