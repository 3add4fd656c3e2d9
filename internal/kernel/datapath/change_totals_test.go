//go:build linux

package datapath

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestATotalIsTheOldOrTheNewWhereverItsWriterDies(t *testing.T) {
	testnet.RequireRoot(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The flows are new, and so owe nothing.
	withBurst := func(burst string) *policer.Policy {
		return policyOf(t, "per: src, rate: 1000/s, total: 1/day, total-burst: "+burst)
	}
	for _, c := range []struct {
		steps int
		burst string
		// passed is after a quarter of the total was used before the change, and another while it was written.
		passed int
	}{{1, "40", 20}, {2, "80", 60}, {3, "80", 40}} {
		r, err := NewRunner(withBurst("20"), Target{XDP: true})
		check(err)
		defer r.Close()
		var sources byte
		send := func(packets int) (passed int) {
			for range packets {
				sources++
				header := []byte{0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 192, 0, 2, sources, 203, 0, 113, 1}
				d, err := r.Judge(policer.Packet{Time: time.Unix(1, 0), Data: append([]byte{12: 8, 13: 0}, header...)})
				check(err)
				if d.Verdict == policer.Pass {
					passed++
				}
			}
			return passed
		}
		program := r.running.program
		check(r.Update(func(p *policer.Policy) error { *p = *withBurst("40"); return nil }))
		send(10)
		view, err := r.running.ReadPart(nil)
		check(err)
		change, err := r.running.Plan(view, withBurst("80"))
		check(err)
		revision, epoch := change.journal.committed()
		check(change.write(revision))
		send(10)
		if c.steps > 1 {
			change.journal.commit(change.ledger.Begun, epoch)
		}
		if c.steps > 2 {
			change.finishPools()
		}

		stored, err := StoredPolicy(program)
		check(err)
		rules, err := r.running.Rules()
		check(err)
		if passed := send(100); passed != c.passed || !reflect.DeepEqual(stored, withBurst(c.burst)) || !reflect.DeepEqual(rules, stored) {
			t.Errorf("after %d steps, %d passed under %+v", c.steps, passed, stored)
		}
		if _, err := r.running.Plan(view, withBurst("90")); errors.Is(err, ErrNotInPlace) != (c.steps == 1) {
			t.Errorf("after %d steps, the next change: %v", c.steps, err)
		}
	}
}
