package classify

import (
	"math/bits"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

type builder struct {
	*Classifier
	rules  []policer.Rule
	setIDs map[RuleSet]uint32
}

// New builds the classifier for the rules of a valid policy.
func New(rules []policer.Rule) *Classifier {
	b := builder{Classifier: &Classifier{}, rules: rules, setIDs: map[RuleSet]uint32{}}
	for i := range rules {
		if rules[i].Exempt {
			b.Exempt.flip(i)
		}
		for flags := range packet.Unparsed {
			if acceptsFlags(&rules[i].Match, flags) {
				b.ByFlags[flags].flip(i)
			}
		}
	}
	b.addValues(Proto, protoBase, 1<<8, func(m *policer.Match) []policer.Range { return points(m.Proto) })
	b.addValues(DSCP, dscpBase, 1<<6, func(m *policer.Match) []policer.Range { return points(m.DSCP) })
	b.addValues(VLAN, vlanBase, 1<<12, func(m *policer.Match) []policer.Range { return m.VLAN })
	b.addValues(DstPort, dstPortBase, 1<<16, func(m *policer.Match) []policer.Range { return m.DstPort })
	b.addValues(SrcPort, srcPortBase, 1<<16, func(m *policer.Match) []policer.Range { return m.SrcPort })
	b.Src = b.addAddresses(Src, func(m *policer.Match) []netip.Prefix { return m.Src })
	b.Dst = b.addAddresses(Dst, func(m *policer.Match) []netip.Prefix { return m.Dst })
	return b.Classifier
}

// acceptsFlags also rules out a match on a field that such a packet does not have.
func acceptsFlags(m *policer.Match, flags packet.Flags) bool {
	switch {
	case m.SYN != nil && *m.SYN != (flags&packet.SYN != 0),
		m.Fragment != nil && *m.Fragment != (flags&packet.Fragment != 0),
		flags&packet.HasPorts == 0 && len(m.SrcPort)+len(m.DstPort) > 0,
		flags&packet.HasIP == 0 && len(m.Src)+len(m.Dst)+len(m.Proto)+len(m.DSCP) > 0,
		flags&packet.Discovery != 0 && !slices.Contains(m.Proto, packet.ProtoICMPv6):
		return false
	}
	return true
}

func points(values []uint8) []policer.Range {
	ranges := make([]policer.Range, len(values))
	for i, v := range values {
		ranges[i] = policer.Range{First: uint16(v), Last: uint16(v)}
	}
	return ranges
}

func (b *builder) addValues(field Fields, base, count int, of func(*policer.Match) []policer.Range) {
	var s sweep
	for i := range b.rules {
		ranges := of(&b.rules[i].Match)
		if len(ranges) == 0 {
			s.indifferent.flip(i)
			continue
		}
		b.Fields |= field
		for _, r := range ranges {
			s.add(i, packet.Address{0, uint64(r.First)}, packet.Address{0, uint64(r.Last)})
		}
	}
	if b.Fields&field == 0 {
		return
	}
	b.Classes = append(b.Classes, make([]uint64, base+count-len(b.Classes))...)
	ranges := s.ranges(b.setID)
	for value := range count {
		if len(ranges) > 1 && ranges[1].First[1] == uint64(value) {
			ranges = ranges[1:]
		}
		b.Classes[base+value] = ranges[0].Set
	}
}

func (b *builder) addAddresses(field Fields, of func(*policer.Match) []netip.Prefix) (spans [2]Span) {
	var sweeps [2]sweep
	for i := range b.rules {
		prefixes := of(&b.rules[i].Match)
		if len(prefixes) == 0 {
			sweeps[packet.IPv4].indifferent.flip(i)
			sweeps[packet.IPv6].indifferent.flip(i)
			continue
		}
		b.Fields |= field
		for _, prefix := range prefixes {
			first, family := packet.AddressOf(prefix.Masked().Addr())
			mask := packet.Mask(prefix.Bits())
			sweeps[family].add(i, first, packet.Address{first[0] | ^mask[0], first[1] | ^mask[1]})
		}
	}
	if b.Fields&field == 0 {
		return spans
	}
	for family := range sweeps {
		ranges := sweeps[family].ranges(b.setID)
		spans[family] = Span{First: uint32(len(b.Ranges)), Count: uint32(len(ranges))}
		b.Ranges = append(b.Ranges, ranges...)
		b.SearchSteps = max(b.SearchSteps, uint32(bits.Len(uint(len(ranges)-1))))
	}
	return spans
}

func (b *builder) setID(rules RuleSet) uint32 {
	id, known := b.setIDs[rules]
	if !known {
		id = uint32(len(b.Sets))
		b.setIDs[rules] = id
		b.Sets = append(b.Sets, rules)
	}
	return id
}
