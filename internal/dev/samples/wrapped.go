package samples

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// steady is two seconds of queries at 80 pps.
func steady(src string, from time.Duration) []frame {
	query := ethernet(layers.EthernetTypeIPv4, ipv4(src, server4, layers.IPProtocolUDP), udp(40007, 53), payload(72))
	return repeat(query, from, time.Second/80, 160)
}

// routed is what tcpdump -i any sees on a router: each packet comes in on a member of a
// bridge (2), comes in on the bridge (3), and goes out on the uplink (4).
func routed() (frames []frame) {
	for hop, packetType := range []byte{0, 0, 4} {
		for _, f := range steady(light4, time.Duration(hop)*time.Microsecond) {
			f.ifindex, f.packetType = byte(2+hop), packetType
			frames = append(frames, f)
		}
	}
	return frames
}

// mirrored is four steady sources as a collector gets them: in ERSPAN types I, II and III and in TZSP.
func mirrored() (frames []frame) {
	const device, collector = "203.0.113.1", "203.0.113.2"
	gre := ipv4(device, collector, layers.IPProtocolGRE)
	for i, headers := range [][]gopacket.SerializableLayer{
		{gre, gopacket.Payload{0, 0, 0x88, 0xbe}},
		{gre, gopacket.Payload{0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0}},
		{gre, gopacket.Payload{0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}},
		{ipv4(device, collector, layers.IPProtocolUDP), udp(40000, 37008), gopacket.Payload{1, 0, 0, 1, 0, 10, 1, 0xc4, 1}},
	} {
		for _, f := range steady(fmt.Sprint("192.0.2.", 1+i), time.Duration(i)*time.Millisecond) {
			f.data = ethernet(layers.EthernetTypeIPv4, append(slices.Clone(headers), gopacket.Payload(f.data))...)
			frames = append(frames, f)
		}
	}
	return frames
}

// logged returns the NFLOG record of a packet that came in on interface 2, under --nflog-size 60.
func logged(etherType, ip []byte) []byte {
	record := []byte{2, 0, 0, 0}
	if ip[0]>>4 == 6 {
		record[0] = 10
	}
	add := func(kind uint16, value ...byte) {
		record = binary.LittleEndian.AppendUint16(record, uint16(4+len(value)))
		record = binary.LittleEndian.AppendUint16(record, kind)
		record = slices.Concat(record, value, make([]byte, -len(value)&3))
	}
	add(1, etherType[0], etherType[1], 1, 0)
	add(10, []byte("weir\x00")...)
	add(4, 0, 0, 0, 2)
	add(9, ip[:60]...)
	return record
}
