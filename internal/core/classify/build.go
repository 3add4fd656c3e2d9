package classify

import (
	"math/bits"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

type builder struct {
	*Classifier
	rules  []policer.Rule
	setIDs map[RuleSet]uint64
}

// New builds the classifier for the rules of a valid policy.
func New(rules []policer.Rule) *Classifier {
	b := builder{Classifier: &Classifier{}, rules: rules, setIDs: map[RuleSet]uint64{}}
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
	for field := range keys.Matches {
		switch k := &keys.Matches[field]; k.Kind {
		case keys.Prefixes:
			b.addAddresses(field)
		case keys.Codes, keys.Ranges:
			b.addNumbers(field)
		}
	}
	return b.Classifier
}

// acceptsFlags also rules out a match on a field that such a packet does not have.
func acceptsFlags(m *policer.Match, flags packet.Flags) bool {
	for i := range keys.Matches {
		k := &keys.Matches[i]
		has := flags&k.Needs == k.Needs
		switch k.Kind {
		case keys.Question:
			if answer := *keys.Values[*bool](k, m); answer != nil && *answer != has {
				return false
			}
		case keys.Prefixes:
			if !has && len(*keys.Values[[]netip.Prefix](k, m)) > 0 {
				return false
			}
		default:
			if !has && len(numbersOf(k, m)) > 0 {
				return false
			}
		}
	}
	return flags&packet.Discovery == 0 || slices.Contains(m.Proto, packet.ProtoICMPv6)
}

func numbersOf(k *keys.Match, m *policer.Match) (ranges []policer.Range) {
	if k.Kind == keys.Ranges {
		return *keys.Values[[]policer.Range](k, m)
	}
	for _, code := range *keys.Values[[]uint8](k, m) {
		ranges = append(ranges, policer.Range{First: uint16(code), Last: uint16(code)})
	}
	return ranges
}

func (b *builder) addNumbers(field int) {
	k := &keys.Matches[field]
	var s sweep
	for i := range b.rules {
		ranges := numbersOf(k, &b.rules[i].Match)
		if len(ranges) == 0 {
			s.indifferent.flip(i)
			continue
		}
		b.Fields |= 1 << field
		for _, r := range ranges {
			s.add(i, packet.Address{0, uint64(r.First)}, packet.Address{0, uint64(r.Last)})
		}
	}
	if b.Fields&(1<<field) == 0 {
		return
	}
	b.Spans[field][0].First = uint32(len(b.Classes))
	ranges := s.ranges(b.setID)
	for value := range int(k.Most) + 1 {
		if len(ranges) > 1 && ranges[1].First[1] == uint64(value) {
			ranges = ranges[1:]
		}
		b.Classes = append(b.Classes, ranges[0].Set)
	}
}

func (b *builder) addAddresses(field int) {
	var sweeps [2]sweep
	for i := range b.rules {
		prefixes := *keys.Values[[]netip.Prefix](&keys.Matches[field], &b.rules[i].Match)
		if len(prefixes) == 0 {
			sweeps[packet.IPv4].indifferent.flip(i)
			sweeps[packet.IPv6].indifferent.flip(i)
			continue
		}
		b.Fields |= 1 << field
		for _, prefix := range prefixes {
			prefix = packet.Unmap(prefix)
			first, family := packet.AddressOf(prefix.Masked().Addr())
			mask := packet.Mask(prefix.Bits())
			sweeps[family].add(i, first, packet.Address{first[0] | ^mask[0], first[1] | ^mask[1]})
		}
	}
	if b.Fields&(1<<field) == 0 {
		return
	}
	for family := range sweeps {
		ranges := sweeps[family].ranges(b.setID)
		b.Spans[field][family] = Span{First: uint32(len(b.Ranges)), Count: uint32(len(ranges))}
		b.Ranges = append(b.Ranges, ranges...)
		b.SearchSteps = max(b.SearchSteps, uint32(bits.Len(uint(len(ranges)-1))))
	}
}

func (b *builder) setID(rules RuleSet) uint64 {
	if len(b.rules) <= 64 {
		return rules[0]
	}
	id, known := b.setIDs[rules]
	if !known {
		id = uint64(len(b.Sets))
		b.setIDs[rules] = id
		b.Sets = append(b.Sets, rules)
	}
	return id
}
