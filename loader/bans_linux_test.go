//go:build !guest

// These tests load many programs, which takes an emulated machine too long.

package loader

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func banOf(prefix string, until time.Time) policer.Ban {
	return policer.Ban{Prefix: netip.MustParsePrefix(prefix), Until: until}
}

func (r *rig) bans(a *Attachment) string {
	r.Helper()
	bans, err := a.Bans()
	r.check(err)
	return fmt.Sprint(bans)
}

func TestBansOutlastPolicies(t *testing.T) {
	each(t, threePoints, testnet.Options{}, func(r *rig) {
		var never time.Time
		early, late := time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2101, 1, 1, 0, 0, 0, 0, time.UTC)
		a := r.attach(tenEach)
		plain := r.programID(a)
		r.check(a.Unban(banOf("10.1.0.1/32", never)))
		r.is(a.Ban(banOf("10.1.0.1/32", never), policer.Ban{}), policer.ErrInvalid)
		equal(r, "bans at first", r.bans(a), "[]")
		equal(r, "program before a ban", r.programID(a), plain)
		equal(r, "before a ban", r.through("10.1.0.1", 4), 4)

		r.check(a.Ban(banOf("10.1.0.1/32", late)))
		first := r.programID(a)
		r.check(a.Ban(banOf("10.1.0.1/32", early), banOf("::ffff:10.2.0.0/112", never), banOf("10.3.0.0/16", time.Unix(1, 0))))
		equal(r, "program after later bans", r.programID(a), first)
		equal(r, "banned address", r.through("10.1.0.1", 3), 0)
		equal(r, "its neighbour", r.through("10.1.0.2", 3), 3)

		a = r.attach(tenEach, "name: other, exempt: true")
		equal(r, "bans", r.bans(a), "[10.1.0.1 until 2101-01-01T00:00:00Z 10.2.0.0/16]")
		equal(r, "banned prefix", r.through("10.2.7.7", 2), 0)
		covering, err := a.BansCovering(netip.MustParseAddr("10.2.7.7"))
		r.check(err)
		equal(r, "covering", fmt.Sprint(covering), "[10.2.0.0/16]")
		equal(r, "banned", r.stats(a).Banned, packets(5, 100))
		equal(r, "dropped", r.stats(a).Dropped, packets(5, 100))

		r.check(a.Unban(banOf("10.1.0.1/32", never)))
		equal(r, "what is left of its burst", r.through("10.1.0.1", 10), 6)
		r.check(a.Update(func(p *policer.Policy) error { p.Monitor = true; return nil }))
		equal(r, "under monitor", r.through("10.2.7.7", 2), 0)
		equal(r, "over the rate under monitor", r.through("10.1.0.1", 2), 2)
		equal(r, "banned under monitor", r.stats(a).Banned.Packets, 7)

		r.check(a.Detach())
		equal(r, "bans after detach", r.bans(r.attach(tenEach)), "[]")
	})
}

func TestBansAndCaptureServeAllThatAreTogether(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		wires := []wire{r.addWire("one"), r.addWire("two")}
		a, err := r.tryTogether(policyOf(tenEach), "one", "two")
		r.check(err)
		r.check(a.Ban(banOf("10.9.9.9/32", time.Time{})))
		_, stats, err := r.capture(a, CaptureOptions{Verdicts: []policer.Verdict{policer.Drop}}, func() {
			for _, w := range wires {
				w.send(3)
			}
			for deadline := time.Now().Add(time.Minute); r.stats(a).Banned.Packets < 6 && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
		})
		r.check(err)
		equal(r, "banned", r.stats(a).Banned.Packets, 6)
		equal(r, "captured", stats.Captured, 6)
	})
}
