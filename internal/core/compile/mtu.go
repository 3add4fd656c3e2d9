package compile

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// CheckMTU refuses, as a [policer.ErrInvalid], a policy with an allowance that no full-size
// packet would ever fit into.
func CheckMTU(p *policer.Policy, mtu int) error {
	if reason := TooSmall(p, mtu); reason != "" {
		return fmt.Errorf("%w: %s", policer.ErrInvalid, reason)
	}
	return nil
}

// TooSmall describes the first allowance that is below a packet of mtu bytes, if there is one.
func TooSmall(p *policer.Policy, mtu int) string {
	for _, r := range p.Rules {
		if !r.Rate.InBytes() {
			continue
		}
		r = r.WithDefaults()
		cost := uint64(mtu + r.OverheadBytes)
		describe := func(whose string, allowed uint64) string {
			way := fmt.Sprintf("raise burst to at least %dB", cost)
			if r.Window != 0 {
				way = "lengthen the window or raise the rate"
			}
			return fmt.Sprintf("%s allows %s at once, but a full-size packet (MTU %d) costs %d and would always exceed: %s",
				whose, figures.Counted(allowed, "byte"), mtu, cost, way)
		}
		if Allowance(r.Limit) < cost {
			return describe(fmt.Sprintf("rule %q", r.Name), Allowance(r.Limit))
		}
		for _, o := range r.Overrides {
			if !o.Exempt && !o.Block && OverrideAllowance(r, o) < cost {
				return describe(fmt.Sprintf("the override of %s in rule %q", o.Flows[0], r.Name), OverrideAllowance(r, o))
			}
		}
	}
	return ""
}
