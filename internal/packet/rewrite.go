package packet

import "encoding/binary"

// SetTOS sets the bits under mask in the TOS or traffic class octet of a parsed frame.
// It is the twin of set_tos in bpf/actions.h.
func SetTOS(data []byte, info *Info, tos, mask uint8) {
	tos = info.TOS&^mask | tos&mask
	if info.Flags&HasIP == 0 || tos == info.TOS {
		return
	}
	header := data[info.IPOffset:]
	if info.Family == IPv6 {
		header[0], header[1] = header[0]&0xf0|tos>>4, header[1]&0x0f|tos<<4
		return
	}
	// The checksum is updated as in equation 3 of RFC 1624.
	sum := uint32(^binary.BigEndian.Uint16(header[10:])) + uint32(^uint16(info.TOS)) + uint32(tos)
	sum = sum&0xffff + sum>>16
	header[1] = tos
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
}
