package table

import (
	"net/netip"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A Kind says what a key's addresses are. Zero marks a free entry.
type Kind uint8

// The kinds. A key without addresses counts as KindIPv4, whatever its packets are.
const (
	KindIPv4 = Kind(packet.IPv4) + 1
	KindIPv6 = Kind(packet.IPv6) + 1
)

// A Key names a flow. Words holds the first address, the second and then the selectors;
// without addresses, the selectors come first. Most rules thus need only two words.
// An interface's name counts as the last address.
type Key struct {
	Words [5]uint64
	Kind  Kind
}

// A KeyFormat says which of a packet's fields make a rule's key.
// It has the layout of struct key_format in bpf/types.h.
type KeyFormat struct {
	// AddressMask is the rule's prefix for each family.
	AddressMask  [2]packet.Address
	SelectorMask uint64
	Fields       policer.Fields
	// Long says that the key needs more than two words.
	Long bool
	// PrefixBits is the length of each AddressMask.
	PrefixBits [2]uint8
	_          [4]byte
}

const addressFields = policer.PerSrc | policer.PerDst

// NewKeyFormat returns the format for a rule's per, prefix4 and prefix6.
func NewKeyFormat(fields policer.Fields, prefix4, prefix6 int) KeyFormat {
	f := KeyFormat{Fields: fields}
	if addresses := fields & addressFields; addresses != 0 {
		f.AddressMask = [2]packet.Address{packet.Mask(prefix4), packet.Mask(prefix6)}
		f.PrefixBits = [2]uint8{uint8(prefix4), uint8(prefix6)}
		f.Long = fields != policer.PerSrc && fields != policer.PerDst
	}
	if fields&policer.PerInterface != 0 {
		f.Long = fields != policer.PerInterface
	}
	var all packet.Info
	if fields&policer.PerSrcPort != 0 {
		all.SrcPort--
	}
	if fields&policer.PerDstPort != 0 {
		all.DstPort--
	}
	if fields&policer.PerVLAN != 0 {
		all.VLAN--
	}
	if fields&policer.PerProto != 0 {
		all.Proto--
	}
	f.SelectorMask = all.Selectors()
	return f
}

// Make fills in the key of a packet.
func (f *KeyFormat) Make(key *Key, p *packet.Info) {
	selectors := p.Selectors() & f.SelectorMask
	if f.Fields&addressFields == 0 {
		*key = Key{Words: [5]uint64{selectors}, Kind: KindIPv4}
		if f.hasInterface() {
			key.Words[0], key.Words[1], key.Words[4] = p.Interface[0], p.Interface[1], selectors
		}
		return
	}
	first, second := f.order(&p.Src, &p.Dst)
	mask := &f.AddressMask[p.Family]
	key.Words[0], key.Words[1] = first[0]&mask[0], first[1]&mask[1]
	key.Words[2], key.Words[3] = second[0]&mask[0], second[1]&mask[1]
	key.Words[4], key.Kind = selectors, Kind(p.Family)+1
	if f.hasInterface() {
		key.Words[2], key.Words[3] = p.Interface[0], p.Interface[1]
	}
}

// SamePrefix reports whether a key of this kind names the same flow in another format with the same fields.
func (f *KeyFormat) SamePrefix(other *KeyFormat, kind Kind) bool {
	return f.PrefixBits[kind-1] == other.PrefixBits[kind-1]
}

func (f *KeyFormat) hasInterface() bool { return f.Fields&policer.PerInterface != 0 }

// noAddress is only read.
var noAddress packet.Address

// order takes pointers, as Go keeps no array in registers.
func (f *KeyFormat) order(src, dst *packet.Address) (first, second *packet.Address) {
	switch f.Fields & addressFields {
	case policer.PerSrc:
		return src, &noAddress
	case policer.PerDst:
		return dst, &noAddress
	}
	return src, dst
}

// A Mask selects the bits of a key's addresses that a flow with prefixes names.
type Mask [4]uint64

// IsWithin reports whether the other mask selects all bits that this one does.
func (m *Mask) IsWithin(other *Mask) bool {
	return m[0]&^other[0]|m[1]&^other[1]|m[2]&^other[2]|m[3]&^other[3] == 0
}

// SingleMask returns the mask of a flow that names one key of this kind.
func (f *KeyFormat) SingleMask(kind Kind) Mask {
	return f.maskOf(&f.AddressMask[kind-1], &f.AddressMask[kind-1])
}

func (f *KeyFormat) maskOf(src, dst *packet.Address) Mask {
	const whole = ^uint64(0)
	if f.Fields&addressFields == 0 {
		return Mask{whole, whole}
	}
	first, second := f.order(src, dst)
	if f.hasInterface() {
		return Mask{first[0], first[1], whole, whole}
	}
	return Mask{first[0], first[1], second[0], second[1]}
}

// Under returns the key with only the bits of the mask.
func (k Key) Under(mask *Mask) Key {
	for i, bits := range mask {
		k.Words[i] &= bits
	}
	return k
}

// Cover returns the keys that a flow names: those that equal key under mask.
func (f *KeyFormat) Cover(flow *policer.Flow) (key Key, mask Mask) {
	p := packet.Info{
		SrcPort: flow.SrcPort, DstPort: flow.DstPort, VLAN: flow.VLAN, Proto: flow.Proto, Interface: packet.InterfaceOf(flow.Interface),
	}
	if f.Fields&policer.PerSrc != 0 {
		p.Src, p.Family = packet.AddressOf(flow.Src.Addr())
	}
	if f.Fields&policer.PerDst != 0 {
		p.Dst, p.Family = packet.AddressOf(flow.Dst.Addr())
	}
	f.Make(&key, &p)
	mask = f.maskOf(new(packet.Mask(max(flow.Src.Bits(), 0))), new(packet.Mask(max(flow.Dst.Bits(), 0))))
	return key.Under(&mask), mask
}

// Flow returns the name of a key.
func (f *KeyFormat) Flow(key *Key) policer.Flow {
	selectors := key.Words[4]
	if f.Fields&addressFields == 0 && !f.hasInterface() {
		selectors = key.Words[0]
	}
	flow := policer.Flow{
		Fields:  f.Fields,
		SrcPort: uint16(selectors), DstPort: uint16(selectors >> 16),
		VLAN: uint16(selectors >> 32), Proto: uint8(selectors >> 48),
	}
	family, words := packet.Family(key.Kind-1), key.Words[:]
	next := func() netip.Prefix {
		address := packet.Address(words[:2])
		words = words[2:]
		return netip.PrefixFrom(address.Addr(family), int(f.PrefixBits[family]))
	}
	if f.Fields&policer.PerSrc != 0 {
		flow.Src = next()
	}
	if f.Fields&policer.PerDst != 0 {
		flow.Dst = next()
	}
	if f.hasInterface() {
		flow.Interface = packet.Interface(words[:2]).String()
	}
	return flow
}
