package packet

import "encoding/binary"

// A Link is a kind of link header, numbered as policer.Link is.
type Link uint8

// The link headers.
const (
	LinkEthernet Link = iota
	LinkIP
	LinkSLL
	LinkSLL2
	LinkNull
	LinkPPP
)

const (
	etherOther         = 0
	etherIPv4          = 0x0800
	etherIPv6          = 0x86dd
	etherVLAN          = 0x8100
	etherQinQ          = 0x88a8
	etherOldQinQ       = 0x9100
	etherMPLS          = 0x8847
	etherMPLSMulticast = 0x8848
	etherPPPoE         = 0x8864
	// etherBridged is what a tunnel calls a whole Ethernet frame.
	etherBridged = 0x6558
)

const ethernetBytes = 14

func isVLAN(etherType uint16) bool {
	return etherType == etherVLAN || etherType == etherQinQ || etherType == etherOldQinQ
}

// isSNAP reports whether an LLC header, which may be nil, is followed by an EtherType, as in RFC 1042 and IEEE 802.1H.
func isSNAP(header []byte) bool {
	return header != nil && string(header[:5]) == "\xaa\xaa\x03\x00\x00" && (header[5] == 0 || header[5] == 0xf8)
}

// Header returns the EtherType of what follows the link header, and the header's length.
// It reports false if the header is cut short.
func (l Link) Header(data []byte) (etherType uint16, length int, ok bool) {
	switch {
	case l == LinkEthernet && len(data) >= ethernetBytes:
		return binary.BigEndian.Uint16(data[12:]), ethernetBytes, true
	case l == LinkSLL && len(data) >= 16:
		return binary.BigEndian.Uint16(data[14:]), 16, true
	case l == LinkSLL2 && len(data) >= 20:
		return binary.BigEndian.Uint16(data), 20, true
	case l == LinkIP && len(data) >= 1 && data[0]>>4 == 6:
		return etherIPv6, 0, true
	case l == LinkIP:
		return etherIPv4, 0, true
	case l == LinkNull && len(data) >= 4:
		return nullType(data), 4, true
	case l == LinkPPP:
		return pppHeader(data)
	}
	return 0, 0, false
}

// nullType reads an address family that the capturing host wrote in its own byte order.
func nullType(data []byte) uint16 {
	switch min(binary.BigEndian.Uint32(data), binary.LittleEndian.Uint32(data)) {
	case 2:
		return etherIPv4
	case 23, 24, 28, 30: // AF_INET6 on Windows, NetBSD and OpenBSD, FreeBSD, macOS
		return etherIPv6
	}
	return etherOther
}

// pppHeader allows for the HDLC address and control octets, and a one-octet protocol.
func pppHeader(data []byte) (etherType uint16, length int, ok bool) {
	if len(data) >= 2 && data[0] == 0xff && data[1] == 0x03 {
		length = 2
	}
	switch {
	case len(data) > length && data[length]&1 == 1:
		return pppType(uint16(data[length])), length + 1, true
	case len(data) >= length+2:
		return pppType(binary.BigEndian.Uint16(data[length:])), length + 2, true
	}
	return 0, 0, false
}

func pppType(protocol uint16) uint16 {
	switch protocol {
	case 0x0021:
		return etherIPv4
	case 0x0057:
		return etherIPv6
	case 0x0281, 0x0283:
		return etherMPLS
	}
	return etherOther
}
