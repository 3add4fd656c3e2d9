package packet

// maxSegments keeps the debt of one aggregate at the slowest rate within 63 bits of time.
const maxSegments = 1<<15 - 1

// splitAt counts a TCP, UDP or SCTP packet, in a tunnel or not, as segments of mtu bytes, each
// with its own headers.
func (p *parser) splitAt(mtu int) {
	info := p.info
	if !p.skipTunnel() && !p.atPayload() {
		return
	}
	headerBytes := p.offset - int(info.IPOffset) - p.jumboBytes
	payloadBytes := p.end - p.offset
	if mtu <= headerBytes || payloadBytes <= mtu-headerBytes {
		return
	}
	segments := min((payloadBytes-1)/(mtu-headerBytes)+1, maxSegments)
	info.Segments, info.FirstBytes = uint32(segments), uint32(mtu)
	info.Bytes = uint32(payloadBytes + segments*headerBytes)
}

// atPayload reports whether the offset is at a TCP, UDP or SCTP payload, and not in a fragment.
func (p *parser) atPayload() bool { return p.info.Flags&(HasPorts|Fragment) == HasPorts }

// skipTunnel moves the offset past a tunnel's inner headers, which each segment repeats too, and
// reports whether it found any. They count only if the inner IP header spans the whole aggregate:
// in a train of UDP datagrams it would span only one.
func (p *parser) skipTunnel() bool {
	start := p.peek(tunnelStartBytes)
	if start == nil || p.info.Flags&Fragment != 0 {
		return false
	}
	etherType, headerBytes := tunnelIn(p.info.Proto, start)
	var carried Info
	inner := parser{info: &carried, data: p.data, offset: p.offset + headerBytes, end: p.end}
	if etherType == etherBridged {
		var linkBytes int
		etherType, linkBytes, _ = LinkEthernet.Header(inner.peek(ethernetBytes))
		inner.offset += linkBytes
	}
	inner.headers(etherType)
	if !inner.atPayload() || !inner.statesSize(p.end-int(carried.IPOffset)) {
		return false
	}
	p.offset = inner.offset
	p.jumboBytes += inner.jumboBytes
	return true
}

// statesSize allows for BIG TCP, whose length field of zero states no more than IPv6's own 40 bytes.
func (p *parser) statesSize(bytes int) bool {
	return p.statedBytes == bytes || bytes > 0xffff && p.statedBytes <= 40
}
