package classify

import (
	"net/netip"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// addProtected sorts the policy's protected addresses into ranges, whose Set is 1 or 0.
func (b *builder) addProtected(prefixes []netip.Prefix) {
	if len(prefixes) == 0 {
		return
	}
	var sweeps [2]sweep
	addPrefixes(&sweeps, 0, prefixes)
	b.Protected, b.HasProtect = b.addRanges(&sweeps, func(s RuleSet) uint64 { return s[0] }), true
}

// Protects reports whether the packet has a protected address in one of the fields.
// bpf/protect.h is its twin.
func (c *Classifier) Protects(p *packet.Info, fields policer.Fields) bool {
	if !c.HasProtect || p.Flags&packet.HasIP == 0 {
		return false
	}
	span := c.Protected[p.Family]
	return fields&policer.PerSrc != 0 && c.search(span, p.Src) != 0 || fields&policer.PerDst != 0 && c.search(span, p.Dst) != 0
}
