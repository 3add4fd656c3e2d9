//go:build linux

package datapath

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestNothingThatAnAbandonedSuccessorUsedIsGivenOutAgain(t *testing.T) {
	testnet.RequireRoot(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const rule = "per: src, rate: 1/day, burst: 50, max-flows: 64, overrides: [{flow: 10.0.0.0/8, block: true}"
	for way, next := range map[string]*policer.Policy{
		"in place":  policyOf(t, rule+", {flow: 192.0.0.0/8, burst: 3}]"),
		"by a swap": policyOf(t, rule+", {flow: 192.0.0.0/16, burst: 3}]"),
	} {
		r, err := NewRunner(policyOf(t, rule+"]"), Target{XDP: true})
		check(err)
		defer r.Close()
		passed := func(packets int) (n int) {
			header := []byte{0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 192, 0, 2, 1, 203, 0, 113, 1}
			for range packets {
				d, err := r.Judge(policer.Packet{Time: time.Unix(1, 0), Data: append([]byte{12: 8, 13: 0}, header...)})
				check(err)
				if d.Forwarded() {
					n++
				}
			}
			return n
		}

		// The successor judges a packet, as on the first interface of a team, and is taken back.
		old, err := Open(r.running.program)
		check(err)
		old.clock = r.running.clock
		check(r.run(policyOf(t, rule+", {flow: 192.0.0.0/8, burst: 40}]"), r.running))
		passed(1)
		epoch, limits := r.running.compiled.Epoch, len(r.running.compiled.Limits)
		limit := r.running.compiled.Limits[limits-1]
		check(r.running.Close())
		r.running = old

		check(r.Update(func(p *policer.Policy) error { *p = *next; return nil }))
		check(r.running.readRegistry())
		if inPlace := r.running == old; inPlace != (way == "in place") {
			t.Errorf("%s: the program stayed: %v", way, inPlace)
		}
		if now := r.running.compiled; now.Epoch == epoch || now.Limits[limits-1] != limit {
			t.Errorf("%s: epoch %d after %d, and limit %+v after %+v", way, now.Epoch, epoch, now.Limits[limits-1], limit)
		}
		if got := passed(20); got != 3 {
			t.Errorf("%s: %d passed under a burst of 3", way, got)
		}
	}
}
