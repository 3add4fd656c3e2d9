package loader

import (
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestRetainedFlowsOutliveTheLastInterface(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		// resume returns how many of 7 packets pass on a new interface, with those that passed before.
		resume := func(former *Attachment, w wire) (a *Attachment, passed uint64) {
			o := r.options()
			o.Resume = former
			r.check(r.Host.Do(func() (err error) {
				a, err = aliasedHost().attachTogether([]string{w.name}, policyOf(tenEach), o)
				return err
			}))
			r.Cleanup(func() { _ = a.Close() })
			r.check(a.Retain())
			w.send(7)
			return a, r.stats(a).Passed.Packets
		}
		one, two := r.addWire("one"), r.addWire("two")
		first, _ := resume(nil, one)
		_, passed := resume(first, r.addWire("early"))
		equal(r, "passed while the tables are still in use", passed, 7)

		r.check(r.Host.Netlink.LinkDel(one.link))
		second, passed := resume(first, two)
		equal(r, "passed of one allowance", passed, 10)

		r.check(r.open("two").Update(become(tenEach, plenty)))
		r.check(r.Host.Netlink.LinkDel(two.link))
		_, passed = resume(second, r.addWire("three"))
		equal(r, "passed after a change that Retain did not see", passed, 7)
	})
}
