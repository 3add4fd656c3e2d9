package packet

import (
	"encoding/binary"
	"math/bits"
)

const tunnelStartBytes = 4

// tunnelIn tells from the start of an IP or UDP payload what a tunnel there would carry, and how
// long its header is. The type is etherOther if there is no tunnel.
func tunnelIn(proto uint8, start []byte) (etherType uint16, headerBytes int) {
	switch proto {
	case ProtoUDP:
		return udpTunnel(start)
	case protoGRE:
		// A checksum, a key and a sequence number each add a word.
		return binary.BigEndian.Uint16(start[2:]), 4 + 4*bits.OnesCount8(start[0]&0xb0)
	}
	return carriedByIP(proto), 0
}

func carriedByIP(proto uint8) (etherType uint16) {
	switch proto {
	case protoIPv4:
		return etherIPv4
	case protoIPv6:
		return etherIPv6
	}
	return etherOther
}

// udpTunnel goes by the header alone, since tunnels run on any port. The caller checks the guess.
func udpTunnel(start []byte) (etherType uint16, headerBytes int) {
	first, named := start[0], binary.BigEndian.Uint16(start[2:])
	switch {
	// FOU has no header.
	case first>>4 == 4:
		return etherIPv4, 0
	case first>>4 == 6:
		return etherIPv6, 0
	// Geneve and GUE start with a version of 0 and their options' length in words.
	case first < 0x40 && (named == etherBridged || named == etherIPv4 || named == etherIPv6):
		return named, 8 + 4*int(first)
	case first < 0x20 && carriedByIP(start[1]) != etherOther:
		return carriedByIP(start[1]), 4 + 4*int(first)
	// VXLAN sets the flag 0x08. VXLAN-GPE adds 0x04, and numbers IPv4 as 1 and IPv6 as 2.
	case first&0x08 == 0:
		return etherOther, 0
	case first&0x04 != 0 && start[3] == 1:
		return etherIPv4, 8
	case first&0x04 != 0 && start[3] == 2:
		return etherIPv6, 8
	}
	return etherBridged, 8
}
