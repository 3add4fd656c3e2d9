package loader

import (
	"fmt"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/policer"
)

func statusOf(p *policer.Policy, fitMTU uint32) roster.Status {
	n := needsOf(p)
	return roster.Status{FitMTU: fitMTU, Delays: n.delay, ReadsVLAN: n.vlan}
}

// surelyFits is checkFit without the policy. It may say no to an interface that does fit.
func surelyFits(dev *device, hook Hook, status roster.Status) bool {
	if uint32(dev.Attrs().MTU) > status.FitMTU || hook == XDP && (dev.Type() == "bond" || status.ReadsVLAN && stripsVLAN(dev)) {
		return false
	}
	if !status.Delays {
		return true
	}
	qdiscs, err := qdiscsOf(dev)
	return err == nil && allFQ(leafQdiscs(qdiscs))
}

// largestMTU is that of loopback, and more than an IP packet can use.
const largestMTU = 1 << 16

// fitsAnywhere is true of most policies, and spares their changes a look at each interface.
func fitsAnywhere(hook Hook, p *policer.Policy) bool {
	n := needsOf(p)
	return !n.delay && (hook == TC || n == needs{}) && compile.CheckMTU(p, largestMTU) == nil
}

// checkFit refuses a policy that one of the team could not enforce. Since the change may yet fail,
// it leaves a status that admits only interfaces which fit both the running policy and this one.
func (t *team) checkFit(plan *Plan, wayToTC string) (warnings []string, err error) {
	hook, p := plan.Hook, plan.Policy
	if fitsAnywhere(hook, p) {
		return nil, nil
	}
	err = t.withRoster(func(status *roster.Status) error {
		all, err := t.settle()
		if err != nil {
			return err
		}
		checked := statusOf(p, 0)
		for _, m := range all {
			if !checked.Delays && surelyFits(m.dev, hook, checked) {
				continue
			}
			own, err := checkFit(m.dev, t.handle.direction, plan, wayToTC)
			if err != nil {
				return fmt.Errorf("on %s: %w", m.dev.name, err)
			}
			warnings, checked.FitMTU = append(warnings, own...), max(checked.FitMTU, uint32(m.dev.Attrs().MTU))
		}
		// An interface whose MTU has outgrown the policy stays, but lets no other like it in.
		status.FitMTU = min(status.FitMTU, checked.FitMTU, uint32(compile.LargestMTU(p.Rules...)))
		status.Delays, status.ReadsVLAN = status.Delays || checked.Delays, status.ReadsVLAN || checked.ReadsVLAN
		return nil
	})
	return warnings, err
}
