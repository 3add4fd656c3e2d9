package loader

import (
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

// The attachment is closed first, so nothing but the kernel's program is left to hold or free the flow.
func TestAPenaltyEndsOnTimeByItself(t *testing.T) {
	const penalty = 2 * time.Second
	each(t, threeHooks[:scaled(3, 1)], testnet.Options{}, func(r *rig) {
		r.check(r.attach("name: held, per: src, rate: 1/s, burst: 2, penalty-after: 2, penalty: " + penalty.String()).Close())
		s := r.sender(heavy, 9)
		for range scaled(2, 1) {
			notBefore := time.Now().Add(penalty)
			r.check(s.Send(4))
			notAfter := time.Now().Add(penalty)
			equal(r, "packets of the offender", r.arrived()[netip.MustParseAddr(heavy)], 2)

			time.Sleep(time.Until(notBefore) - penalty/4)
			r.check(s.Send(1))
			// A machine that stalled here has used some of the allowance, and cannot go on.
			if time.Now().After(notBefore) {
				r.Log("the probe came too late to tell")
				return
			}
			equal(r, "packets during the penalty", r.arrived()[netip.MustParseAddr(heavy)], 0)
			time.Sleep(time.Until(notAfter))
		}
		equal(r, "packets after the penalty", r.through(heavy, 3), 2)
	})
}

func TestConformingPacketsArriveMarked(t *testing.T) {
	const af11, af12 = 10 << 2, 12 << 2
	each(t, threeHooks[:2], testnet.Options{}, func(r *rig) {
		rules, wantMark := []string{firstOnly + "conform: dscp=af11, action: dscp=af12"}, uint32(0)
		if r.hook == TC {
			rules, wantMark = []string{firstOnly +
				"conform: mark=7, action: dscp=af12", "name: all, per: all, rate: 1000/s, conform: dscp=af11"}, 7
		}
		r.attach(rules...)
		r.check(r.sender(heavy, 9).Send(2))
		got, err := r.sink.Drain()
		r.check(err)
		if len(got) != 2 || got[0].TOS != af11 || got[0].Mark != wantMark || got[1].TOS != af12 || got[1].Mark != 0 {
			r.Errorf("got %+v, want AF11 with mark %d, then AF12 with none", got, wantMark)
		}
	})
}
