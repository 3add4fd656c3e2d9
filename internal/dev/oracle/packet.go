package oracle

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

const (
	ecnBits     uint8 = 3
	protoICMPv6 uint8 = 58
)

// A Packet is what a test knows of a frame that it built.
type Packet struct {
	Time time.Time
	// Src and Dst are not valid where the IP header cannot be read.
	Src, Dst netip.Addr
	// Size counts all segments of an aggregate, and FirstBytes is the size of the first.
	Size       policer.Count
	FirstBytes uint64

	SrcPort, DstPort, VLAN  uint16
	Proto, TOS              uint8
	HasPorts, SYN, Fragment bool

	NonIP, Unparsed, NeighbourDiscovery bool
}

func (p Packet) matches(m policer.Match) bool {
	if p.NeighbourDiscovery && !slices.Contains(m.Proto, protoICMPv6) {
		return false
	}
	hasIP := p.Src.IsValid()
	return holds(m.Src, func(x netip.Prefix) bool { return x.Contains(p.Src) }) &&
		holds(m.Dst, func(x netip.Prefix) bool { return x.Contains(p.Dst) }) &&
		holds(m.Proto, func(x uint8) bool { return hasIP && x == p.Proto }) &&
		holds(m.DSCP, func(x uint8) bool { return hasIP && x == p.TOS>>2 }) &&
		holds(m.SrcPort, func(x policer.Range) bool { return p.HasPorts && within(x, p.SrcPort) }) &&
		holds(m.DstPort, func(x policer.Range) bool { return p.HasPorts && within(x, p.DstPort) }) &&
		holds(m.VLAN, func(x policer.Range) bool { return within(x, p.VLAN) }) &&
		(m.SYN == nil || *m.SYN == p.SYN) &&
		(m.Fragment == nil || *m.Fragment == p.Fragment)
}

// holds reports whether a match key is absent, or true by any of its values.
func holds[T any](values []T, test func(T) bool) bool {
	return len(values) == 0 || slices.ContainsFunc(values, test)
}

func within(r policer.Range, n uint16) bool { return r.First <= n && n <= r.Last }

// Flow names the packet's flow under a rule.
func (p Packet) Flow(r policer.Rule) policer.Flow {
	f := policer.Flow{Fields: r.Per}
	if r.Per&policer.PerSrc != 0 {
		f.Src = masked(p.Src, r)
	}
	if r.Per&policer.PerDst != 0 {
		f.Dst = masked(p.Dst, r)
	}
	if r.Per&policer.PerProto != 0 {
		f.Proto = p.Proto
	}
	if r.Per&policer.PerSrcPort != 0 {
		f.SrcPort = p.SrcPort
	}
	if r.Per&policer.PerDstPort != 0 {
		f.DstPort = p.DstPort
	}
	if r.Per&policer.PerVLAN != 0 {
		f.VLAN = p.VLAN
	}
	return f
}

func masked(a netip.Addr, r policer.Rule) netip.Prefix {
	if !a.IsValid() {
		a = netip.IPv4Unspecified()
	}
	bits4, bits6 := prefixBits(r)
	if a.Is4() {
		return netip.PrefixFrom(a, bits4).Masked()
	}
	return netip.PrefixFrom(a, bits6).Masked()
}
