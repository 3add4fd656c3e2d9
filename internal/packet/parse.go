package packet

import "encoding/binary"

const (
	maxTags       = 4
	maxLabels     = 16
	maxExtensions = 8
	// paddedBytes is Ethernet's least payload: only so short a packet can carry padding.
	paddedBytes = 46
	jumboBytes  = 8
	sctpBytes   = 12
	// A type up to maxFrameLength is the length of an IEEE 802.3 frame.
	maxFrameLength = 1500
)

// A parser walks a frame's headers. Each step reports false if its header cannot be read.
type parser struct {
	info *Info
	data []byte
	// offset is where the next header starts, and end where the packet ends on the wire.
	offset, end int
	// jumboBytes is the size of BIG TCP's own header, which its segments do not carry.
	jumboBytes int
	// statedBytes is the size that the IP header states.
	statedBytes int
	// uncaptured says that the header that could not be read was on the wire, but is not in data.
	uncaptured bool
}

// Parse fills info from the frame.
func Parse(info *Info, f Frame) {
	*info = Info{Segments: 1}
	// Field by field: a literal is built aside and copied, which stalls on its own stores.
	var p parser
	p.info, p.data, p.end = info, f.Data, max(f.Length, len(f.Data))
	etherType, linkBytes, ok := f.Link.Header(p.data)
	p.offset = linkBytes
	if ok {
		p.headers(etherType)
	} else {
		p.uncaptured = p.end >= ethernetBytes
		p.giveUp()
	}
	info.Bytes = uint32(p.end - int(info.IPOffset))
	info.FirstBytes = info.Bytes
	if f.MTU > 0 && int(info.Bytes) > f.MTU {
		p.splitAt(f.MTU)
	}
}

// headers reads all that follows a link header.
func (p *parser) headers(etherType uint16) {
	info := p.info
	etherType, ok := p.encapsulation(etherType)
	info.IPOffset = uint16(p.offset)

	var hopLimit uint8
	hasTransport := false
	switch {
	case !ok:
	case etherType == etherIPv4:
		hasTransport, ok = p.ipv4()
	case etherType == etherIPv6:
		hopLimit, hasTransport, ok = p.ipv6()
	default:
		info.Flags = NonIP
	}
	if hasTransport {
		leastEnd := p.offset + 8
		ok = p.transport(hopLimit)
		// A first fragment's trailer must not stand in for a header that the second one brings.
		if ok && info.Flags&Fragment != 0 {
			ok = max(p.offset, leastEnd) <= int(info.IPOffset)+p.statedBytes
		}
	}
	if !ok {
		p.giveUp()
	}
}

func (p *parser) giveUp() {
	p.info.Flags |= Unparsed
	if p.uncaptured {
		p.info.Flags |= Uncaptured
	}
}

// peek returns the next n bytes, or nil if the packet or its capture ends first.
func (p *parser) peek(n int) []byte {
	if p.offset+n > min(len(p.data), p.end) {
		p.uncaptured = p.offset+n <= p.end
		return nil
	}
	return p.data[p.offset : p.offset+n]
}

// encapsulation skips VLAN tags, SNAP, PPPoE and MPLS labels.
func (p *parser) encapsulation(etherType uint16) (carried uint16, ok bool) {
	for tags := 0; isVLAN(etherType); tags++ {
		if tags == maxTags {
			return 0, false
		}
		tag := p.peek(4)
		if tag == nil {
			return 0, false
		}
		// A tag of VLAN 0 gives only a priority, and the receiver goes on to the next.
		if p.info.VLAN == 0 {
			p.info.VLAN = binary.BigEndian.Uint16(tag) & 0xfff
		}
		etherType = binary.BigEndian.Uint16(tag[2:])
		p.offset += 4
	}
	if etherType <= maxFrameLength && isSNAP(p.peek(8)) {
		etherType = binary.BigEndian.Uint16(p.data[p.offset+6:])
		p.offset += 8
		if isVLAN(etherType) {
			return 0, false
		}
	}
	if etherType == etherPPPoE {
		session := p.peek(8)
		if session == nil {
			return 0, false
		}
		etherType = pppType(binary.BigEndian.Uint16(session[6:]))
		p.offset += 8
		// An odd byte is a whole protocol number, compressed.
		if session[6]&1 == 1 {
			etherType = pppType(uint16(session[6]))
			p.offset--
		}
	}
	if etherType == etherMPLS || etherType == etherMPLSMulticast {
		return p.labels()
	}
	return etherType, true
}

// labels skips a label stack.
func (p *parser) labels() (etherType uint16, ok bool) {
	for range maxLabels {
		label := p.peek(5)
		if label == nil {
			break
		}
		p.offset += 4
		if label[2]&1 == 1 {
			return p.labelledType(label[4] >> 4)
		}
	}
	return 0, false
}

// labelledType tells what follows the labels. MPLS does not name its payload, and a pseudowire's MAC
// address may start like an IP version. So the lengths must fit too.
func (p *parser) labelledType(version uint8) (etherType uint16, ok bool) {
	if version != 4 && version != 6 {
		return etherOther, true
	}
	header, room := p.peek(6), p.end-p.offset
	switch {
	case header == nil:
		return 0, false
	case version == 6 && 40+int(binary.BigEndian.Uint16(header[4:])) <= room:
		return etherIPv6, true
	case version == 4 && header[0]&15 >= 5 && int(binary.BigEndian.Uint16(header[2:])) <= room:
		return etherIPv4, true
	}
	return etherOther, true
}

func (p *parser) trimPadding() {
	if size := p.end - p.offset; size <= paddedBytes && p.statedBytes < size {
		p.end = p.offset + p.statedBytes
	}
}

func (p *parser) ipv4() (hasTransport, ok bool) {
	header := p.peek(20)
	if header == nil || header[0]>>4 != 4 || header[0]&15 < 5 {
		return false, false
	}
	p.info.Flags |= HasIP
	p.info.TOS, p.info.Proto = header[1], header[9]
	p.info.Src[0], p.info.Dst[0] = uint64(binary.BigEndian.Uint32(header[12:]))<<32, uint64(binary.BigEndian.Uint32(header[16:]))<<32
	// Segmentation offload leaves the total length at zero.
	p.statedBytes = int(binary.BigEndian.Uint16(header[2:]))
	if p.statedBytes >= 20 {
		p.trimPadding()
	}
	fragment := binary.BigEndian.Uint16(header[6:])
	if fragment&0x3fff != 0 {
		p.info.Flags |= Fragment
	}
	p.offset += int(header[0]&15) * 4
	// A fragment that starts 8 bytes into TCP's header would replace the flags (RFC 1858).
	ok = p.offset <= p.end && (fragment&0x1fff != 1 || p.info.Proto != ProtoTCP)
	return ok && fragment&0x1fff == 0, ok
}

func (p *parser) ipv6() (hopLimit uint8, hasTransport, ok bool) {
	header := p.peek(40)
	if header == nil || header[0]>>4 != 6 {
		return 0, false, false
	}
	p.info.Flags |= HasIP
	p.info.Family = IPv6
	p.info.TOS, p.info.Proto = header[0]<<4|header[1]>>4, header[6]
	p.info.Src, p.info.Dst = address6(header[8:]), address6(header[24:])
	p.statedBytes = 40 + int(binary.BigEndian.Uint16(header[4:]))
	p.trimPadding()
	p.offset += 40
	hasTransport, ok = p.extensions()
	return header[7], hasTransport, ok
}

func (p *parser) extensions() (hasTransport, ok bool) {
	for seen := 0; ; seen++ {
		kind := p.info.Proto
		if kind != protoHopByHop && kind != protoRouting && kind != protoFragment && kind != protoDestination {
			return true, true
		}
		if seen == maxExtensions {
			return false, false
		}
		header := p.peek(8)
		if header == nil {
			return false, false
		}
		p.info.Proto = header[0]
		if kind == protoFragment {
			if p.info.Flags&Fragment != 0 {
				return false, false
			}
			p.info.Flags |= Fragment
			p.offset += 8
			if binary.BigEndian.Uint16(header[2:])>>3 != 0 {
				return false, true
			}
			continue
		}
		if kind == protoHopByHop && header[1] == 0 && header[2] == 0xc2 {
			p.jumboBytes = jumboBytes
		}
		p.offset += 8 + int(header[1])*8
		if p.offset > p.end {
			return false, false
		}
	}
}

// transport reads ports and flags, and leaves the offset at a TCP, UDP or SCTP payload.
func (p *parser) transport(hopLimit uint8) bool {
	proto := p.info.Proto
	if proto == ProtoICMPv6 && p.info.Family == IPv6 {
		header := p.peek(4)
		if header != nil && p.isDiscovery(header[0], hopLimit) {
			p.info.Flags |= Discovery
		}
		return header != nil
	}
	if proto != ProtoTCP && proto != ProtoUDP && proto != ProtoSCTP {
		return true
	}
	ports := p.peek(4)
	if ports == nil {
		return false
	}
	p.info.Flags |= HasPorts
	p.info.SrcPort, p.info.DstPort = binary.BigEndian.Uint16(ports), binary.BigEndian.Uint16(ports[2:])

	room := p.end - p.offset
	switch proto {
	case ProtoUDP:
		p.offset += 8
		return room >= 8
	case ProtoSCTP:
		p.offset += sctpBytes
		return room >= sctpBytes
	}
	header := p.peek(14)
	if header == nil {
		p.offset += 20
		return false
	}
	if header[13]&0x12 == 0x02 {
		p.info.Flags |= SYN
	}
	p.offset += max(int(header[12]>>4)*4, 20)
	return room >= 20
}
