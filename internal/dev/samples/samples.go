// Package samples makes the captures in testdata/. After changing it, run go generate.
package samples

//go:generate go test -run TestCapturesAreCurrent -update

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/gopacket/layers"

	"github.com/weir/weir/internal/capture"
)

// start is the time of every capture's first packet: 2025-01-01, 00:00 UTC.
var start = time.Unix(1735689600, 0)

// A frame is an Ethernet frame and its arrival.
type frame struct {
	after time.Duration
	data  []byte
	// ifindex and packetType go into an SLL2 header.
	ifindex, packetType byte
}

// Captures returns the contents of each file by its name.
func Captures() map[string][]byte {
	files := map[string][]byte{
		"demo.pcap":      write(demo(), capture.Format{LinkType: capture.LinkTypeEthernet}, 42),
		"awkward.pcapng": write(awkward(), capture.Format{NG: true, LinkType: capture.LinkTypeEthernet}, 160),
		"router.pcap":    write(routed(), capture.Format{LinkType: capture.LinkTypeSLL2}, 48),
		"mirror.pcap":    write(mirrored(), capture.Format{LinkType: capture.LinkTypeEthernet}, 96),
	}
	for name, linkType := range map[string]capture.LinkType{
		"ethernet": capture.LinkTypeEthernet, "sll": capture.LinkTypeSLL, "sll2": capture.LinkTypeSLL2,
		"raw": capture.LinkTypeRaw, "null": capture.LinkTypeNull, "ppp": capture.LinkTypePPP, "nflog": capture.LinkTypeNFLOG,
	} {
		files["link-"+name+".pcap"] = write(conversation(), capture.Format{LinkType: linkType, Nanos: true}, 96)
	}
	return files
}

// write keeps snapBytes of each frame, which makes the files small.
func write(frames []frame, format capture.Format, snapBytes int) []byte {
	slices.SortStableFunc(frames, func(a, b frame) int { return int(a.after - b.after) })
	var file bytes.Buffer
	w := capture.NewWriter(&file, format)
	for _, f := range frames {
		data := relink(f, format.LinkType)
		record := capture.Record{LinkType: format.LinkType}
		record.Time, record.Length, record.Data = start.Add(f.after), len(data), data[:min(len(data), snapBytes)]
		must(w.Write(&record))
	}
	must(w.Flush())
	return file.Bytes()
}

// relink replaces the Ethernet header of an IP packet.
func relink(f frame, to capture.LinkType) []byte {
	source, etherType, ip := f.data[6:12], f.data[12:14], f.data[14:]
	family, pppProtocol := byte(2), byte(0x21)
	if layers.EthernetType(binary.BigEndian.Uint16(etherType)) == layers.EthernetTypeIPv6 {
		family, pppProtocol = 30, 0x57
	}
	switch to {
	case capture.LinkTypeSLL:
		return slices.Concat([]byte{0, 0, 0, 1, 0, 6}, source, []byte{0, 0}, etherType, ip)
	case capture.LinkTypeSLL2:
		return slices.Concat(etherType, []byte{0, 0, 0, 0, 0, f.ifindex, 0, 1, f.packetType, 6}, source, []byte{0, 0}, ip)
	case capture.LinkTypeNFLOG:
		return logged(etherType, ip)
	case capture.LinkTypeRaw:
		return ip
	case capture.LinkTypeNull:
		return slices.Concat([]byte{family, 0, 0, 0}, ip)
	case capture.LinkTypePPP:
		return slices.Concat([]byte{0xff, 3, 0, pppProtocol}, ip)
	default:
		return f.data
	}
}

// must is enough here: all input is constant, and all output goes to memory.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
