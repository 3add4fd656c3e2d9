package inspect

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/packet"
)

// absent is the value of a field that a packet does not have.
const absent = -1

// A field is one way to tell packets apart, by small numbers.
type field struct {
	key   string
	value func(*sampled) int
	spell func(int) string
	// telling is how much it says of packets that they agree in this field.
	telling float64
	// ordered fields may be matched by a range, and negatable ones under not.
	ordered, negatable bool
	// offset is that of a payload's byte.
	offset int
}

const keyPayload = "payload"

// newFields returns fields for one search, since those of addresses number the prefixes that they meet.
func newFields() []*field {
	var fields []*field
	telling := map[string]float64{"proto": 1, "sport": 3, "dport": 3, "vlan": 0.5, "has-dscp": 0.5, "length": 3, "ttl": 1}
	for i := range keys.Matches {
		k := &keys.Matches[i]
		f := &field{key: k.Name, value: numberOf(k), spell: strconv.Itoa, telling: telling[k.Name], ordered: k.Kind == keys.Ranges}
		switch k.Kind {
		case keys.Codes, keys.Ranges:
			f.negatable = k.Needs == packet.HasPorts
			fields = append(fields, f)
		case keys.Prefixes:
			for _, bits := range [][2]int{{8, 32}, {16, 40}, {20, 48}, {22, 56}, {24, 64}, {28, 112}, {32, 128}} {
				fields = append(fields, prefixField(k, bits))
			}
		}
	}
	for offset := range keys.MaxPayloadBytes {
		fields = append(fields, &field{key: keyPayload, offset: offset, telling: 0.25, value: func(p *sampled) int {
			return when(offset < len(p.details.Payload), func() uint8 { return p.details.Payload[offset] })
		}})
	}
	return append(fields,
		&field{key: "tcp-flags", telling: 2, spell: spellFlags, value: func(p *sampled) int {
			// ECE and CWR come and go within a connection.
			return when(p.details.TCPFlags != 0, func() uint8 { return uint8(p.details.TCPFlags) & 0x3f })
		}},
		&field{key: "icmp-type", telling: 3, spell: strconv.Itoa, value: func(p *sampled) int {
			return when(p.details.ICMPType != 0, func() uint8 { return uint8(p.details.ICMPType) })
		}},
		&field{key: "fragment", telling: 3, spell: func(int) string { return "true" }, value: func(p *sampled) int {
			return when(p.info.Flags&packet.Fragment != 0, func() uint8 { return 1 })
		}})
}

func when(has bool, value func() uint8) int {
	if !has {
		return absent
	}
	return int(value())
}

func numberOf(k *keys.Match) func(*sampled) int {
	return func(p *sampled) int {
		switch {
		case p.info.Flags&k.Needs != k.Needs:
			return absent
		case k.Detail != nil:
			return int(k.Detail(p.details))
		}
		return int(k.Number(p.info))
	}
}

// prefixField takes a prefix length for each family.
func prefixField(k *keys.Match, bits [2]int) *field {
	type prefix struct {
		packet.Address
		packet.Family
	}
	var met []prefix
	numbers := map[prefix]int{}
	return &field{
		key: k.Name, telling: float64(bits[packet.IPv4]) / 12, negatable: true,
		value: func(p *sampled) int {
			x := prefix{k.Address(p.info).And(packet.Mask(bits[p.info.Family])), p.info.Family}
			// A policy would read such a prefix as IPv4.
			if x.Addr(x.Family).Is4In6() {
				return absent
			}
			n, known := numbers[x]
			if !known {
				n = len(met)
				numbers[x], met = n, append(met, x)
			}
			return n
		},
		spell: func(n int) string {
			x := netip.PrefixFrom(met[n].Addr(met[n].Family), bits[met[n].Family])
			if x.IsSingleIP() {
				return x.Addr().String()
			}
			return x.String()
		},
	}
}

func spellFlags(flags int) string {
	var words []string
	for bit, name := range []string{"fin", "syn", "rst", "psh", "ack", "urg"} {
		if flags>>bit&1 == 0 {
			name = "!" + name
		}
		words = append(words, name)
	}
	return strings.Join(words, ",")
}
