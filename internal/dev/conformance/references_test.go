package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/time/rate"

	"github.com/weir/weir/policer"
)

func TestTokenBucketEqualsXTimeRate(t *testing.T) {
	const bytesPerSecond, burstBytes = 123_457, 9000
	p := rules(t, fmt.Sprintf("per: src, rate: %dB/s, burst: %dB", bytesPerSecond, burstBytes))
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		reference, d := rate.NewLimiter(bytesPerSecond, burstBytes), newDraw(0, 0)
		for range scaled(3000, 300) {
			d.now += d.duration(time.Microsecond, 30*ms)
			f, now := frame{at: d.now, size: 28 + d.IntN(1473)}, epoch.Add(d.now)
			// The reference counts in floating point, so it may judge a tie either way.
			if math.Abs(reference.TokensAt(now)-float64(f.size)) > 0.001 {
				equal(t, f.String(), s.send(f).Forwarded(), reference.AllowN(now, f.size))
			}
		}
		if stats := s.stats(); min(stats.Passed.Packets, stats.Dropped.Packets) < stats.Total.Packets/10 {
			t.Errorf("the traffic is too one-sided to show much: %+v", stats)
		}
	})
}

func TestParserEqualsGopacket(t *testing.T) {
	var compared, all int
	for _, path := range publicCaptures(t) {
		for i, p := range readCapture(t, path) {
			if p.Link == policer.LinkSLL2 {
				continue // gopacket does not know this header.
			}
			all++
			if want, ok := flowByGopacket(p); ok {
				compared++
				equal(t, fmt.Sprint(filepath.Base(path), " packet ", i+1), p.Flow(), want)
			}
		}
	}
	if compared < all*99/100 {
		t.Errorf("gopacket read only %d of %d packets", compared, all)
	}
}

// flowByGopacket returns the outermost 5-tuple, or false if gopacket cannot read that far.
func flowByGopacket(p policer.Packet) (f policer.Flow, ok bool) {
	link, known := map[policer.Link]layers.LinkType{
		policer.LinkEthernet: layers.LinkTypeEthernet, policer.LinkIP: layers.LinkTypeRaw, policer.LinkPPP: layers.LinkTypePPP,
		policer.LinkSLL: layers.LinkTypeLinuxSLL, policer.LinkNull: layers.LinkTypeNull,
	}[p.Link]
	if !known {
		return f, false
	}
	setIP := func(src, dst []byte, proto layers.IPProtocol) {
		host := func(octets []byte) netip.Prefix {
			addr, _ := netip.AddrFromSlice(octets)
			return netip.PrefixFrom(addr, addr.BitLen())
		}
		f = policer.Flow{Fields: policer.PerFlow, Src: host(src), Dst: host(dst), Proto: uint8(proto)}
	}
	// gopacket stops at any fragment, so the transport header is decoded from what follows IP.
	var payload []byte
	later := false
	decoded := gopacket.NewPacket(p.Data, link, gopacket.NoCopy)
walk:
	for _, layer := range decoded.Layers() {
		switch l := layer.(type) {
		case *layers.IPv4:
			if f.Fields == 0 {
				setIP(l.SrcIP, l.DstIP, l.Protocol)
				payload, later = l.Payload, l.FragOffset != 0
			}
			break walk
		case *layers.IPv6:
			if f.Fields != 0 {
				break walk
			}
			setIP(l.SrcIP, l.DstIP, l.NextHeader)
		case *layers.IPv6HopByHop:
			f.Proto = uint8(l.NextHeader)
		case *layers.IPv6Routing:
			f.Proto = uint8(l.NextHeader)
		case *layers.IPv6Destination:
			f.Proto = uint8(l.NextHeader)
		case *layers.IPv6Fragment:
			f.Proto, later = uint8(l.NextHeader), l.FragmentOffset != 0
		default:
			if f.Fields != 0 {
				break walk
			}
		}
		payload = layer.LayerPayload()
	}
	switch {
	case f.Fields == 0:
		return f, decoded.ErrorLayer() == nil
	case later:
	case f.Proto == tcp || f.Proto == udp || f.Proto == sctp:
		transport := gopacket.NewPacket(payload, layers.IPProtocol(f.Proto), gopacket.Lazy).TransportLayer()
		if transport == nil || len(transport.TransportFlow().Src().Raw()) != 2 {
			return f, false
		}
		src, dst := transport.TransportFlow().Endpoints()
		f.SrcPort, f.DstPort = binary.BigEndian.Uint16(src.Raw()), binary.BigEndian.Uint16(dst.Raw())
	case f.Proto == hopByHop || f.Proto == routing || f.Proto == destinationOpt:
		return f, false
	}
	return f, true
}
