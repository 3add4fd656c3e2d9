package samples

import (
	"net"
	"slices"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

const (
	server4, light4, heavy4 = "198.51.100.1", "192.0.2.7", "192.0.2.66"
	server6, client6        = "2001:db8::1", "2001:db8:1::7"
)

// demo is six seconds of DNS queries. The light sender keeps to 20 pps. The heavy one
// sends 50 pps, and 500 pps in the middle two seconds.
func demo() []frame {
	light := ethernet(layers.EthernetTypeIPv4, ipv4(light4, server4, layers.IPProtocolUDP), udp(40007, 53), payload(72))
	heavy := ethernet(layers.EthernetTypeIPv4, ipv4(heavy4, server4, layers.IPProtocolUDP), udp(40066, 53), payload(972))
	return slices.Concat(
		repeat(heavy, 0, 20*time.Millisecond, 100),
		repeat(heavy, 2*time.Second, 2*time.Millisecond, 1000),
		repeat(heavy, 4*time.Second, 20*time.Millisecond, 100),
		repeat(light, 5*time.Millisecond, 50*time.Millisecond, 120),
	)
}

// conversation is both directions of IPv4 TCP, and ECN-capable IPv6 UDP. No frame is so
// short that Ethernet would pad it.
func conversation() []frame {
	request := ethernet(layers.EthernetTypeIPv4, ipv4(light4, server4, layers.IPProtocolTCP), tcp(40007, 443), payload(60))
	reply := ethernet(layers.EthernetTypeIPv4, ipv4(server4, light4, layers.IPProtocolTCP), tcp(443, 40007), payload(1460))
	capable := ipv6(client6, server6, layers.IPProtocolUDP)
	capable.TrafficClass = 2
	stream := ethernet(layers.EthernetTypeIPv6, capable, udp(40008, 443), payload(1152))
	return slices.Concat(
		repeat(request, 0, 100*time.Millisecond, 5),
		repeat(reply, time.Millisecond, 20*time.Millisecond+1, 20),
		repeat(stream, 2*time.Millisecond, 30*time.Millisecond+7, 15),
	)
}

// awkward is eight of each packet that a parser may get wrong.
func awkward() []frame {
	const v4, v6 = layers.EthernetTypeIPv4, layers.EthernetTypeIPv6
	query := func(src string) *layers.IPv4 { return ipv4(src, server4, layers.IPProtocolUDP) }
	options, first, later := query("192.0.2.10"), query("192.0.2.11"), query("192.0.2.11")
	options.Options = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
	first.Flags, later.FragOffset = layers.IPv4MoreFragments, 185
	solicitation := ipv6("fe80::7", "ff02::1:ff00:1", layers.IPProtocolICMPv6)
	solicitation.HopLimit = 255
	syn := &layers.TCP{SrcPort: 40022, DstPort: 22, SYN: true}
	hopByHopThenDestination := gopacket.Payload{60, 0, 1, 4, 0, 0, 0, 0, 17, 0, 1, 4, 0, 0, 0, 0}
	arp := gopacket.Payload{0, 1, 8, 0, 6, 4, 0, 1, 2, 0, 0, 0, 0, 1, 192, 0, 2, 7, 0, 0, 0, 0, 0, 0, 192, 0, 2, 1}

	var frames []frame
	for i, data := range [][]byte{
		ethernet(v4, options, udp(40010, 53), payload(40)),
		ethernet(v4, first, udp(40011, 53), payload(1472)),
		ethernet(v4, later, udp(53, 53), payload(200)),
		ethernet(v4, ipv4("192.0.2.12", server4, layers.IPProtocolTCP), syn),
		ethernet(v4, ipv4("192.0.2.13", server4, layers.IPProtocolTCP), tcp(40013, 443), payload(44*1460)),
		ethernet(v4, ipv4("192.0.2.14", server4, layers.IPProtocolTCP), payload(40))[:14+20+2],
		ethernet(v6, ipv6(client6, server6, layers.IPProtocolIPv6HopByHop), hopByHopThenDestination, udp(40015, 53), payload(40)),
		ethernet(v6, solicitation, slices.Concat(gopacket.Payload{135}, payload(23))),
		ethernet(layers.EthernetTypeARP, arp),
		ethernet(layers.EthernetTypeQinQ, &layers.Dot1Q{VLANIdentifier: 100, Type: layers.EthernetTypeDot1Q},
			&layers.Dot1Q{VLANIdentifier: 7, Type: v4}, query("192.0.2.16"), udp(40016, 53), payload(40)),
		ethernet(layers.EthernetTypeMPLSUnicast, &layers.MPLS{Label: 16, TTL: 64}, &layers.MPLS{Label: 17, StackBottom: true, TTL: 64},
			query("192.0.2.17"), udp(40017, 53), payload(40)),
		ethernet(layers.EthernetTypePPPoESession, &layers.PPPoE{Version: 1, Type: 1, SessionId: 1},
			&layers.PPP{PPPType: layers.PPPTypeIPv4}, query("192.0.2.18"), udp(40018, 53), payload(40)),
	} {
		frames = append(frames, repeat(data, time.Duration(i)*time.Microsecond, 5*time.Millisecond, 8)...)
	}
	return frames
}

func repeat(data []byte, from, every time.Duration, count int) []frame {
	frames := make([]frame, count)
	for i := range frames {
		frames[i] = frame{after: from + time.Duration(i)*every, data: data, ifindex: 2}
	}
	return frames
}

func ethernet(etherType layers.EthernetType, contents ...gopacket.SerializableLayer) []byte {
	type checksummed interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}
	var network gopacket.NetworkLayer
	for _, layer := range contents {
		switch layer := layer.(type) {
		case gopacket.NetworkLayer:
			network = layer
		case checksummed:
			must(layer.SetNetworkLayerForChecksum(network))
		}
	}
	header := &layers.Ethernet{
		SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: etherType,
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	must(gopacket.SerializeLayers(buffer, options, append([]gopacket.SerializableLayer{header}, contents...)...))
	return buffer.Bytes()
}

func ipv4(src, dst string, proto layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: proto, SrcIP: net.ParseIP(src), DstIP: net.ParseIP(dst)}
}

func ipv6(src, dst string, next layers.IPProtocol) *layers.IPv6 {
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: next, SrcIP: net.ParseIP(src), DstIP: net.ParseIP(dst)}
}

func udp(src, dst layers.UDPPort) *layers.UDP { return &layers.UDP{SrcPort: src, DstPort: dst} }

func tcp(src, dst layers.TCPPort) *layers.TCP {
	return &layers.TCP{SrcPort: src, DstPort: dst, ACK: true, Window: 65535}
}

func payload(bytes int) gopacket.Payload { return make(gopacket.Payload, bytes) }
