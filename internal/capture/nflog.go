package capture

import "encoding/binary"

// An NFLOG record is a header and then attributes, as in linux/netfilter/nfnetlink_log.h.
// An attribute's length and type are in the file's byte order, and its numbers big-endian.
const (
	nflogHeaderBytes, attributeHeaderBytes = 4, 4

	attributePacketHeader = 1
	attributeInIndex      = 4
	attributeOutIndex     = 5
	attributePayload      = 9

	familyIPv4, familyIPv6 = 2, 10
	hookPostRouting        = 4

	etherIPv4, etherIPv6 = 0x0800, 0x86dd
	hardwareNone         = 0xfffe
)

// A loggedPacket is what an NFLOG record says of a packet.
type loggedPacket struct {
	etherType         uint16
	hook              uint8
	inIndex, outIndex uint32
	// payload starts at the network header, and payloadBytes is its length before any snap.
	payload      []byte
	payloadBytes int
}

// parseNFLOG reads as far as the record is whole. Without a payload, the packet counts as unparsed.
func parseNFLOG(data []byte, order byteOrder) loggedPacket {
	logged := loggedPacket{etherType: etherIPv4}
	for rest := skip(data, nflogHeaderBytes); len(rest) >= attributeHeaderBytes; {
		length, kind := int(order.uint16(rest)), order.uint16(rest[2:])
		if length < attributeHeaderBytes {
			break
		}
		switch value := rest[attributeHeaderBytes:min(length, len(rest))]; {
		case kind == attributePayload:
			logged.payload, logged.payloadBytes = value, length-attributeHeaderBytes
		case len(value) < 4:
		case kind == attributePacketHeader:
			logged.etherType, logged.hook = binary.BigEndian.Uint16(value), value[2]
		case kind == attributeInIndex:
			logged.inIndex = binary.BigEndian.Uint32(value)
		case kind == attributeOutIndex:
			logged.outIndex = binary.BigEndian.Uint32(value)
		}
		rest = skip(rest, padded(length))
	}
	// A packet that the host itself sends may have no EtherType yet.
	if len(data) > 0 && data[0] == familyIPv4 {
		logged.etherType = etherIPv4
	} else if len(data) > 0 && data[0] == familyIPv6 {
		logged.etherType = etherIPv6
	}
	return logged
}

// cookedHeader returns an SLL2 header that says the same, so that no engine need know NFLOG.
// A packet that is being forwarded has two interfaces, and counts for the one it came in on.
func (l *loggedPacket) cookedHeader() (header [sll2Bytes]byte) {
	index := l.inIndex
	if l.outIndex != 0 && (l.inIndex == 0 || l.hook == hookPostRouting) {
		index, header[sll2PacketTypeOffset] = l.outIndex, packetOutgoing
	}
	binary.BigEndian.PutUint16(header[:], l.etherType)
	binary.BigEndian.PutUint32(header[sll2IndexOffset:], index)
	binary.BigEndian.PutUint16(header[sll2HardwareOffset:], hardwareNone)
	return header
}

// unwrapNFLOG replaces an NFLOG record by the packet that it logs.
func (r *Record) unwrapNFLOG(order byteOrder) {
	logged := parseNFLOG(r.Data, order)
	header := logged.cookedHeader()
	r.unwrap(LinkTypeSLL2, header[:], logged.payload, logged.payloadBytes)
	if logged.inIndex != 0 || logged.outIndex != 0 {
		r.Origin.readSLL2(r.Data)
	}
}
