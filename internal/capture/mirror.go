package capture

import (
	"encoding/binary"
	"slices"

	"github.com/weir/weir/internal/packet"
)

const (
	protoGRE, protoIPv6Fragment = 47, 44
	tzspPort                    = 37008
)

// mayBeMirror is the quick test that every packet gets.
func mayBeMirror(info *packet.Info) bool {
	return info.Proto == protoGRE || info.DstPort == tzspPort && info.Proto == packet.ProtoUDP
}

// A mirroredFrame is what a switch or a router copied into a packet for a collector.
type mirroredFrame struct {
	data []byte
	// bareIP says that data starts at an IP header, and not at an Ethernet header.
	bareIP bool
	// tag is the VLAN tag that the device took out of the frame, if it did.
	tag []byte
}

// readMirror sets Mirror, and if asked replaces the record by the frame that it carries.
func (r *Record) readMirror(unwrap bool) {
	var frame mirroredFrame
	if transport := ipPayload(r.Data, &r.Info); r.Info.Proto == protoGRE {
		frame, r.Mirror = parseERSPAN(transport)
	} else {
		const udpHeaderBytes = 8
		frame, r.Mirror = parseTZSP(skip(transport, udpHeaderBytes))
	}
	if !r.Mirror || !unwrap {
		return
	}
	var header []byte
	if frame.bareIP {
		// With an Ethernet header on every frame, one pcap file can hold them all.
		header = []byte{12: etherIPv4 >> 8, etherIPv4 & 0xff}
		if len(frame.data) > 0 && frame.data[0]>>4 == 6 {
			binary.BigEndian.PutUint16(header[12:], etherIPv6)
		}
	}
	if addressBytes := 12; frame.tag != nil && len(frame.data) >= addressBytes {
		header, frame.data = slices.Concat(frame.data[:addressBytes], frame.tag), frame.data[addressBytes:]
	}
	r.unwrap(LinkTypeEthernet, header, frame.data, len(frame.data)+r.Length-len(r.Data))
}

// ipPayload returns what follows the IP header, or nil for a fragment that is not the first.
// A mirror of a full-sized frame is often fragmented, and its first fragment has all we need.
func ipPayload(data []byte, info *packet.Info) []byte {
	ip := data[info.IPOffset:]
	if info.Family != packet.IPv6 {
		if binary.BigEndian.Uint16(ip[6:])&0x1fff != 0 {
			return nil
		}
		return skip(ip, int(ip[0]&15)*4)
	}
	next, rest := ip[6], ip[40:]
	for next != info.Proto {
		if len(rest) < 8 || next == protoIPv6Fragment && binary.BigEndian.Uint16(rest[2:])>>3 != 0 {
			return nil
		}
		extensionBytes := 8
		if next != protoIPv6Fragment {
			extensionBytes += 8 * int(rest[1])
		}
		next, rest = rest[0], skip(rest, extensionBytes)
	}
	return rest
}

// parseERSPAN takes a GRE packet. The layouts are those of Linux's include/net/erspan.h.
func parseERSPAN(gre []byte) (frame mirroredFrame, ok bool) {
	const (
		hasChecksum, hasRouting, hasKey, hasSequence = 0x80, 0x40, 0x20, 0x10
		typeIOrII, typeIII                           = 0x88be, 0x22eb
		typeIIBytes, typeIIIBytes, subheaderBytes    = 8, 12, 8
		wasTagged                                    = 2
		frameEthernet, frameIP                       = 0, 2
	)
	if len(gre) < 4 || gre[0]&hasRouting != 0 || gre[1]&7 != 0 {
		return frame, false
	}
	rest := gre[4:]
	for _, field := range []byte{hasChecksum, hasKey, hasSequence} {
		if gre[0]&field != 0 {
			rest = skip(rest, 4)
		}
	}
	headerBytes := 0
	switch protocol := binary.BigEndian.Uint16(gre[2:]); {
	case protocol == typeIOrII && gre[0]&hasSequence == 0: // Type I has no header of its own.
	case protocol == typeIOrII:
		headerBytes = typeIIBytes
		if len(rest) >= typeIIBytes && rest[2]>>3&3 == wasTagged {
			frame.tag = []byte{0x81, 0, rest[2]&0xe0 | rest[0]&0x0f, rest[1]}
		}
	case protocol == typeIII && len(rest) >= typeIIIBytes:
		frameType := rest[10] >> 2 & 31
		if frameType != frameEthernet && frameType != frameIP {
			return frame, false
		}
		headerBytes, frame.bareIP = typeIIIBytes+subheaderBytes*int(rest[11]&1), frameType == frameIP
	default:
		return frame, false
	}
	frame.data = skip(rest, headerBytes)
	return frame, frame.data != nil
}

// parseTZSP takes a UDP payload: a header, tagged fields up to an end tag, and the frame.
func parseTZSP(tzsp []byte) (frame mirroredFrame, ok bool) {
	const (
		version, typeForTransmit, carriesEthernet = 1, 1, 1
		tagPadding, tagEnd                        = 0, 1
	)
	// The types past the first two carry no frame.
	if len(tzsp) < 4 || tzsp[0] != version || tzsp[1] > typeForTransmit || binary.BigEndian.Uint16(tzsp[2:]) != carriesEthernet {
		return frame, false
	}
	for rest := tzsp[4:]; len(rest) > 0; {
		switch {
		case rest[0] == tagEnd:
			return mirroredFrame{data: rest[1:]}, true
		case rest[0] == tagPadding || len(rest) == 1:
			rest = rest[1:]
		default:
			rest = skip(rest, 2+int(rest[1]))
		}
	}
	return frame, false
}
