package describe

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// commonMTU stands in for the interface, which a policy does not know.
const commonMTU = 1500

// Hints returns a line for each thing in a policy that is allowed but probably not meant.
func Hints(p *policer.Policy, now time.Time) []string {
	var hints []string
	for i, r := range p.Rules {
		if r.Exempt && i == len(p.Rules)-1 && i > 0 {
			hints = append(hints,
				fmt.Sprintf("exempt rule %s has no effect, as it only hides packets from later rules: move it up", r.Name))
		}
		if r.Exempt && i < len(p.Rules)-1 && reflect.ValueOf(r.Match).IsZero() {
			hints = append(hints, fmt.Sprintf("exempt rule %s hides every packet from the rules after it: give it a match", r.Name))
		}
		if !seesIPv4(r.Match.Src) && !seesIPv6(r.Match.Dst) || !seesIPv6(r.Match.Src) && !seesIPv4(r.Match.Dst) {
			hints = append(hints,
				fmt.Sprintf("rule %s matches no packet, as its src and dst are of different IP versions: write a rule for each", r.Name))
		}
		hints = append(hints, sharingHints(r)...)
		if n := countEnded(r.Overrides, now); n > 0 {
			hints = append(hints, fmt.Sprintf("rule %s has %s with an until that has passed", r.Name, figures.Counted(n, "override")))
		}
	}
	if reason := compile.TooSmall(p, commonMTU); reason != "" {
		hints = append(hints, reason)
	}
	return hints
}

func seesIPv4(prefixes []netip.Prefix) bool {
	return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() })
}

func seesIPv6(prefixes []netip.Prefix) bool {
	return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

func countEnded(overrides []policer.Override, now time.Time) (n uint64) {
	for _, o := range overrides {
		if !o.Until.IsZero() && !now.Before(o.Until) {
			n++
		}
	}
	return n
}
