package capture

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/weir/weir/internal/packet"
)

func ip4(proto uint8, fragment uint16, payload ...[]byte) []byte {
	body := slices.Concat(payload...)
	return fields(be, []uint16{0x4500, uint16(20 + len(body)), 0, fragment, 64<<8 | uint16(proto), 0},
		[]byte{192, 0, 2, 1, 192, 0, 2, 2}, body)
}

func ip6(next uint8, payload ...[]byte) []byte {
	body, address := slices.Concat(payload...), netip.MustParseAddr("2001:db8::1").AsSlice()
	return fields(be, uint32(6<<28), uint16(len(body)), next, uint8(64), address, address, body)
}

func udp(dstPort uint16, payload ...[]byte) []byte {
	body := slices.Concat(payload...)
	return fields(be, []uint16{9, dstPort, uint16(8 + len(body)), 0}, body)
}

func overEthernet(ip []byte) []byte {
	return fields(be, make([]byte, 12), map[byte]uint16{4: 0x0800, 6: 0x86dd}[ip[0]>>4], ip)
}

func attribute(order binary.ByteOrder, kind uint16, value ...byte) []byte {
	return fields(order, uint16(4+len(value)), kind, value, make([]byte, -len(value)&3))
}

func pcapOf(order binary.ByteOrder, link uint32, data ...[]byte) []byte {
	whole := slices.Concat(data...)
	return slices.Concat(pcapHeader(order, magicMicros, link), pcapRecord(order, 1, 0, uint32(len(whole)), string(whole)))
}

func firstRecord(t *testing.T, file []byte, options Options) *Record {
	t.Helper()
	r, err := NewReader(bytes.NewReader(file), options)
	if err != nil {
		t.Fatal(err)
	}
	record, err := r.Next()
	if err != nil {
		t.Fatal(err)
	}
	return record
}

var (
	query4, query6 = ip4(17, 0, udp(53, make([]byte, 972))), ip6(17, udp(53, make([]byte, 952)))
	queryFrame     = overEthernet(query4)
	erspanI        = []byte{0, 0, 0x88, 0xbe}
	erspanII       = []byte{0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0}
	tzspHeader     = []byte{1, 0, 0, 1, 0, 10, 1, 1, 1}
)

func erspanIII(flags uint16) []byte {
	return fields(be, []uint32{0x100022eb, 1, 0x20000001, 0, uint32(flags)})
}

// Each of mirrors carries a query of 1,000 bytes.
var mirrors = map[string][]byte{
	"ERSPAN I":                        ip4(47, 0, erspanI, queryFrame),
	"ERSPAN II":                       ip4(47, 0, erspanII, queryFrame),
	"ERSPAN II with checksum and key": ip4(47, 0, []byte{0xb0, 0, 0x88, 0xbe}, make([]byte, 8), erspanII[4:], queryFrame),
	"ERSPAN III":                      ip4(47, 0, erspanIII(0), queryFrame),
	"ERSPAN III with a subheader":     ip4(47, 0, erspanIII(1), make([]byte, 8), queryFrame),
	"ERSPAN III of bare IPv4":         ip4(47, 0, erspanIII(2<<10), query4),
	"ERSPAN III of bare IPv6":         ip4(47, 0, erspanIII(2<<10), query6),
	"a frame with its check sequence": ip4(47, 0, erspanII, queryFrame, []byte("FCS!")),
	"a frame that the switch cut":     ip4(47, 0, erspanII, queryFrame[:64]),
	"a first fragment":                ip4(17, 0x2000, udp(37008, tzspHeader, queryFrame)[:512]),
	"a first fragment in IPv6": ip6(60, []byte{44, 0, 1, 4, 0, 0, 0, 0}, []byte{47, 0, 0, 1, 0, 0, 0, 1},
		erspanII, queryFrame[:496]),
	"TZSP": ip6(17, udp(37008, tzspHeader, overEthernet(query6))),
}

func TestAMirrorGivesItsFrameOnlyWhenAsked(t *testing.T) {
	for name, mirror := range mirrors {
		file := pcapOf(le, 101, mirror)
		if outer := firstRecord(t, file, Options{}); !outer.Mirror || !bytes.Equal(outer.Data, mirror) {
			t.Errorf("%s: not known for a mirror, or changed", name)
		}
		inner := firstRecord(t, file, Options{Mirrored: true})
		if !inner.Mirror || inner.LinkType != LinkTypeEthernet || inner.Length != 1014 ||
			inner.Info.Bytes != 1000 || inner.Info.DstPort != 53 {
			t.Errorf("%s: got %d bytes, %+v", name, inner.Length, inner.Info)
		}
	}
}

func TestAMirroredFrameGetsItsVLANTagBack(t *testing.T) {
	header := slices.Concat(erspanII[:8], []byte{0x11, 0x2c, 5<<5 | 2<<3, 1, 0, 0, 0, 0})
	got := firstRecord(t, pcapOf(le, 101, ip4(47, 0, header, queryFrame)), Options{Mirrored: true})
	if want := slices.Concat(queryFrame[:12], []byte{0x81, 0, 0xa1, 0x2c}, queryFrame[12:]); !bytes.Equal(got.Data, want) {
		t.Errorf("the frame starts with %x, and should have VLAN 300 at priority 5", got.Data[:20])
	}
}

func TestWhatOnlyLooksLikeAMirror(t *testing.T) {
	for name, data := range map[string][]byte{
		"a GRE tunnel":             ip4(47, 0, []byte{0, 0, 8, 0}, query4),
		"a later fragment":         ip4(47, 100, erspanII, queryFrame),
		"a later fragment in IPv6": ip6(44, []byte{47, 0, 1, 0, 0, 0, 0, 1}, erspanII, queryFrame),
		"a cut ERSPAN header":      ip4(47, 0, erspanII[:12]),
		"an unknown frame type":    ip4(47, 0, erspanIII(5<<10), queryFrame),
		"a TZSP keepalive":         ip4(17, 0, udp(37008, []byte{1, 4, 0, 1, 1})),
		"TZSP of Wi-Fi":            ip4(17, 0, udp(37008, []byte{1, 0, 0, 18, 1}, queryFrame)),
		"TZSP without an end tag":  ip4(17, 0, udp(37008, []byte{1, 0, 0, 1, 10, 200, 1})),
		"a reply to port 37008":    ip4(17, 0, udp(37008, []byte("some other protocol"))),
	} {
		if record := firstRecord(t, pcapOf(le, 101, data), Options{Mirrored: true}); record.Mirror || !bytes.Equal(record.Data, data) {
			t.Errorf("%s was taken for a mirror", name)
		}
	}
}

func TestNFLOGGivesThePacketAtItsOwnSize(t *testing.T) {
	for name, c := range map[string]struct {
		file  []byte
		bytes uint32
		flags packet.Flags
	}{
		"whole": {pcapOf(le, 239, []byte{2, 0, 0, 0}, attribute(le, 10, 'x', 0),
			attribute(le, 9, query4...)), 1000, packet.HasPorts},
		"big-endian":          {pcapOf(be, 239, []byte{10, 0, 0, 0}, attribute(be, 9, query6...)), 1000, packet.HasPorts},
		"cut by --nflog-size": {pcapOf(le, 239, []byte{2, 0, 0, 0}, attribute(le, 9, query4[:41]...)), 1000, packet.HasPorts},
		"cut by the snap length": {slices.Concat(pcapHeader(le, magicMicros, 239),
			pcapRecord(le, 1, 0, 1008, "\x02\x00\x00\x00"+string(attribute(le, 9, query4...)[:50]))), 1000, packet.HasPorts},
		"from a bridge": {pcapOf(le, 239, []byte{7, 0, 0, 0}, attribute(le, 1, 0x86, 0xdd, 0, 0),
			attribute(le, 9, query6...)), 1000, packet.HasPorts},
		"ARP": {pcapOf(le, 239, []byte{3, 0, 0, 0}, attribute(le, 1, 8, 6, 0, 0),
			attribute(le, 9, make([]byte, 28)...)), 28, packet.NonIP},
		"no payload":         {pcapOf(le, 239, []byte{2, 0, 0, 0}, attribute(le, 10, 0)), 20, packet.Uncaptured},
		"no payload of IPv6": {pcapOf(le, 239, []byte{10, 0, 0, 0}), 40, packet.Uncaptured},
		"half an IP header":  {pcapOf(le, 239, []byte{2, 0, 0, 0}, attribute(le, 9, query4[:2]...)), 20, packet.Uncaptured},
		"an attribute of 0":  {pcapOf(le, 239, []byte{2, 0, 0, 0}, make([]byte, 8)), 20, packet.Uncaptured},
	} {
		got := firstRecord(t, c.file, Options{})
		if got.LinkType != LinkTypeSLL2 || got.Info.Bytes != c.bytes || got.Info.Flags&c.flags == 0 || got.Info.Flags.IsMalformed() {
			t.Errorf("%s: got %+v", name, got.Info)
		}
	}
}

func originFiles() map[Origin][]byte {
	named := func(link uint16) []byte {
		return slices.Concat(section(be), ngInterface(be, 1), ngInterface(be, link, []uint16{2, 5}, []byte("eth1\x00\x00\x00\x00")))
	}
	flagged := func(flags uint32) []byte {
		return block(be, 6, []uint32{1, 0, 0, 1, 1}, []byte("a..."), ngOption(be, 1, 'c'), []uint16{2, 4}, flags)
	}
	sll2 := func(index uint32, packetType uint8) []byte {
		return fields(be, uint32(0x0800<<16), index, uint16(1), packetType, make([]byte, 9))
	}
	forwarded := func(hook byte) []byte {
		return pcapOf(le, 239, []byte{2, 0, 0, 0}, attribute(le, 1, 8, 0, hook, 0),
			attribute(le, 4, 0, 0, 0, 5), attribute(le, 5, 0, 0, 0, 6))
	}
	eth1, index := Interface{"eth1", 1, true}, func(n uint32) Interface { return Interface{Index: n, Known: true} }
	return map[Origin][]byte{
		{}:                        pcapOf(le, 1, queryFrame),
		{Direction: DirectionIn}:  pcapOf(le, 113, []byte{1: 3, 15: 0}),
		{Direction: DirectionOut}: pcapOf(le, 113, []byte{1: 4, 15: 0}),
		{index(7), DirectionOut}:  pcapOf(le, 276, sll2(7, 4)),
		{index(8), DirectionIn}:   slices.Concat(named(276), ngPacket(be, 1, 0, 20, string(sll2(8, 1)))),
		{eth1, DirectionUnknown}:  slices.Concat(named(1), flagged(3)),
		{eth1, DirectionIn}:       slices.Concat(named(1), flagged(1|1<<2)),
		{eth1, DirectionOut}:      slices.Concat(named(1), flagged(2)),
		{index(5), DirectionIn}:   forwarded(2),
		{index(6), DirectionOut}:  forwarded(4),
	}
}

func TestOrigins(t *testing.T) {
	for want, file := range originFiles() {
		if got := firstRecord(t, file, Options{}).Origin; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAnIgnoredInterfaceMayHaveAnyLinkType(t *testing.T) {
	file := slices.Concat(section(le), ngInterface(le, 201), ngPacket(le, 0, 0, 1, "a"))
	if got := firstRecord(t, file, Options{Ignores: func(i Interface) bool { return i.Is("0") }}); got.LinkType != 201 {
		t.Errorf("got link type %d", got.LinkType)
	}
}

// FuzzWrapped checks that a packet taken out of another is one that any engine would parse alike.
func FuzzWrapped(f *testing.F) {
	for _, mirror := range mirrors {
		f.Add(false, mirror[:min(len(mirror), 160)], uint16(900))
		f.Add(true, slices.Concat([]byte{7, 0, 0, 0}, attribute(le, 4, 0, 0, 0, 1), attribute(le, 9, mirror[:80]...)), uint16(0))
	}
	f.Fuzz(func(t *testing.T, isNFLOG bool, data []byte, snappedBytes uint16) {
		link := map[bool]uint32{false: 101, true: 239}[isNFLOG]
		file := slices.Concat(pcapHeader(le, magicMicros, link), pcapRecord(le, 1, 0, uint32(len(data))+uint32(snappedBytes), string(data)))
		got := firstRecord(t, file, Options{Mirrored: true, MTU: 576})
		var want packet.Info
		packet.Parse(&want, packet.Frame{Data: got.Data, Length: got.Length, MTU: 576, Link: packet.Link(links[got.LinkType])})
		want.Interface = packet.InterfaceOf(got.Interface)
		if got.Info != want || len(got.Data) > got.Length || got.Length > packet.MaxLengthBytes {
			t.Fatalf("%d of %d bytes: got %+v, want %+v", len(got.Data), got.Length, got.Info, want)
		}
	})
}
