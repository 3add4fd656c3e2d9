package packet

import "encoding/binary"

// A Datagram names the fragments that belong together: their addresses, id, VLAN and protocol.
type Datagram [5]uint64

// A Piece says which part of which datagram a fragment is.
type Piece struct {
	Datagram
	// DataBytes is at least 8, so that no number of empty fragments adds up to nothing.
	DataBytes       uint32
	IsFirst, IsLast bool
}

// Piece reads it from the frame that i was parsed from, which must have the flag Fragment.
// It is the twin of name_datagram in bpf/fragments.h.
func (i *Info) Piece(frame []byte) (p Piece) {
	const leastDataBytes, anyIPv6Protocol = 8, 0x100
	ip := frame[i.IPOffset:]
	var id, proto uint64
	var headerBytes uint32
	if i.Family == IPv4 {
		place := binary.BigEndian.Uint16(ip[6:])
		p.IsFirst, p.IsLast = place&0x1fff == 0, place&0x2000 == 0
		id, proto, headerBytes = uint64(binary.LittleEndian.Uint16(ip[4:])), uint64(i.Proto), uint32(ip[0]&15)*4
	} else {
		kind, header := ip[6], ip[40:]
		for kind != protoFragment {
			kind, header = header[0], header[8+8*int(header[1]):]
		}
		place := binary.BigEndian.Uint16(header[2:])
		p.IsFirst, p.IsLast = place>>3 == 0, place&1 == 0
		id, proto, headerBytes = uint64(binary.LittleEndian.Uint32(header[4:])), anyIPv6Protocol, uint32(len(ip)-len(header)+8)
	}
	p.Datagram = Datagram{i.Src[0], i.Src[1], i.Dst[0], i.Dst[1], id | uint64(i.VLAN)<<32 | proto<<48}
	p.DataBytes = max(i.Bytes, headerBytes+leastDataBytes) - headerBytes
	return p
}
