package conformance

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/weir/weir/policer"
)

func (f frame) linkHeader(ipv6 bool) []byte {
	etherType, pppType, family := uint16(0x0800), uint16(0x21), byte(2)
	if ipv6 {
		etherType, pppType, family = 0x86dd, 0x57, 30
	}
	// Built from the inside out: each layer goes in front, and names the type for the next.
	var inner []byte
	switch {
	case f.arp:
		etherType = 0x0806
	case f.pppoe:
		inner, etherType = words(0x1100, 1, uint16(f.size+2), pppType), 0x8864
	case f.labels > 0:
		inner, etherType = append(bytes.Repeat([]byte{0, 1, 0, 64}, f.labels-1), 0, 1, 1, 64), 0x8847
	}
	for i, id := range slices.Backward(f.vlans) {
		const priority = 5 << 13
		inner, etherType = append(words(priority|id, etherType), inner...), 0x8100
		if i == 0 && len(f.vlans) > 1 {
			etherType = 0x88a8
		}
	}
	return map[policer.Link][]byte{
		policer.LinkEthernet: append(words(0x0200, 0, 2, 0x0200, 0, 1, etherType), inner...),
		policer.LinkSLL:      append(words(0, 1, 6, 0x0200, 0, 1, 0, etherType), inner...),
		policer.LinkSLL2:     append(words(etherType, 0, 0, 7, 1, 6, 0x0200, 0, 1, 0), inner...),
		policer.LinkNull:     {family, 0, 0, 0},
		policer.LinkPPP:      words(0xff03, pppType),
		policer.LinkIP:       nil,
	}[f.link]
}

func (f frame) ipHeader(src, dst netip.Addr) []byte {
	hopLimit := cmp.Or(f.hopLimit, 64)
	// BIG TCP writes a length that does not fit as zero.
	length := func(n int) uint16 {
		if n > 0xffff {
			return 0
		}
		return uint16(n)
	}
	if src.Is4() {
		const dontFragment, moreFragments, noOperation = 0x4000, 0x2000, 1
		h := slices.Concat(
			[]byte{0x45 + byte(f.optionWords), f.tos},
			words(length(f.size), 0x1234+f.id, []uint16{dontFragment, moreFragments, 185}[f.fragment]),
			[]byte{hopLimit, f.proto, 0, 0}, src.AsSlice(), dst.AsSlice(),
			bytes.Repeat([]byte{noOperation}, 4*f.optionWords))
		binary.BigEndian.PutUint16(h[10:], checksum(h))
		return h
	}

	next := append(slices.Clone(f.extensions), f.proto)
	h := slices.Concat(words(6<<12|uint16(f.tos)<<4|0xa, 0xbcde, length(f.size-40)),
		[]byte{next[0], hopLimit}, src.AsSlice(), dst.AsSlice())
	for i, kind := range f.extensions {
		if kind == fragmentHeader {
			h = slices.Concat(h, []byte{next[i+1], 0}, words([]uint16{0, 1, 185 << 3}[f.fragment], 0, 0x1234+f.id))
		} else {
			h = slices.Concat(h, []byte{next[i+1], byte(i % 3)}, make([]byte, 6+8*(i%3)))
		}
	}
	return h
}

// transportHeader is written into later fragments too, as payload that looks like one.
func (f frame) transportHeader() []byte {
	switch f.proto {
	case tcp:
		offsetAndFlags := uint16(5+f.tcpOptionWords)<<12 | uint16(f.tcpFlags)
		return append(words(f.sport, f.dport, 0, 1, 0, 1, offsetAndFlags, 512, 0, 0), make([]byte, 4*f.tcpOptionWords)...)
	case sctp:
		return words(f.sport, f.dport, 0, 1, 0, 0)
	case icmp, icmpv6:
		return words(uint16(f.icmpType)<<8, 0, f.sport, f.dport)
	}
	return words(f.sport, f.dport, 8, 0)
}

// checksum is RFC 1071's, and zero over a header that holds the right one.
func checksum(header []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
