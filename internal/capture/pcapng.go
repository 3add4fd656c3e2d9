package capture

import "fmt"

const (
	blockSection        = 0x0a0d0d0a
	blockInterface      = 1
	blockObsoletePacket = 2
	blockSimplePacket   = 3
	blockEnhancedPacket = 6

	byteOrderMagic = 0x1a2b3c4d

	// A block is its type, its length, a body, and its length again.
	blockFrameBytes = 12
	// The fixed fields at the start of each body.
	sectionFieldBytes, interfaceFieldBytes, simpleFieldBytes, packetFieldBytes = 16, 8, 4, 20

	// These two limits are libpcap's.
	maxBlockBytes   = 16 << 20
	maxOptionsBytes = 128 << 10
	maxInterfaces   = 1 << 16
)

func (r *Reader) readNGPacket() error {
	for {
		if isPacket, err := r.readBlock(); isPacket || err != nil {
			return err
		}
	}
}

// readBlock reads one block, and skips it if it says nothing about packets.
func (r *Reader) readBlock() (isPacket bool, err error) {
	kind, body, err := r.takeBlock()
	if err != nil {
		return false, err
	}
	switch kind {
	case blockSection:
		return false, r.startSection(body)
	case blockInterface:
		return false, r.addInterface(body)
	case blockSimplePacket:
		return true, r.setSimplePacket(body)
	case blockEnhancedPacket:
		return true, r.setTimedPacket(r.order.uint32(body), body)
	case blockObsoletePacket:
		return true, r.setTimedPacket(uint32(r.order.uint16(body)), body)
	}
	return false, nil
}

// takeBlock returns a body that is at least as long as its fixed fields.
func (r *Reader) takeBlock() (kind uint32, body []byte, err error) {
	if err := r.in.need(blockFrameBytes); err != nil {
		return 0, nil, err
	}
	kind = r.order.uint32(r.in.unread)
	if kind == blockSection {
		r.order = byteOrder(r.in.unread[8] == byteOrderMagic>>24)
		if r.order.uint32(r.in.unread[8:]) != byteOrderMagic {
			return 0, nil, corruptf("a section has no byte-order mark")
		}
	}
	length := r.order.uint32(r.in.unread[4:])
	if length < blockFrameBytes+fieldBytes(kind) || length > maxBlockBytes || length%4 != 0 {
		return 0, nil, corruptf("a block claims %d bytes", length)
	}
	if err := r.in.need(int(length)); err != nil {
		// A wrong length that points past the end of the file must not pass for a cut.
		if got := r.in.unread; !r.in.pinned && kind == blockEnhancedPacket && len(got) >= 24 &&
			int64(length)-int64(r.order.uint32(got[20:])) > maxOptionsBytes {
			err = corruptf("a block claims %d bytes for a packet of %d", length, r.order.uint32(got[20:]))
		}
		return 0, nil, err
	}
	block := r.in.take(int(length))
	if again := r.order.uint32(block[length-4:]); again != length {
		return 0, nil, corruptf("a block claims %d bytes at its start and %d at its end", length, again)
	}
	return kind, block[8 : length-4], nil
}

func fieldBytes(kind uint32) uint32 {
	switch kind {
	case blockEnhancedPacket, blockObsoletePacket:
		return packetFieldBytes
	case blockSimplePacket:
		return simpleFieldBytes
	case blockInterface:
		return interfaceFieldBytes
	case blockSection:
		return sectionFieldBytes
	}
	return 0
}

func (r *Reader) startSection(body []byte) error {
	if major := r.order.uint16(body[4:]); major != 1 {
		return fmt.Errorf("pcapng version %d is not supported; convert the file with editcap", major)
	}
	r.interfaces = r.interfaces[:0]
	return nil
}

func (r *Reader) setTimedPacket(interfaceID uint32, body []byte) error {
	from, err := r.packetInterface(interfaceID)
	if err != nil {
		return err
	}
	at, known := from.time(uint64(r.order.uint32(body[4:]))<<32 | uint64(r.order.uint32(body[8:])))
	if known {
		r.latest = at
	}
	r.record.Time, r.record.Untimed = r.latest, !known
	return r.setNGPacket(from, body[packetFieldBytes:], r.order.uint32(body[12:]), r.order.uint32(body[16:]), true)
}

func (r *Reader) setSimplePacket(body []byte) error {
	from, err := r.packetInterface(0)
	if err != nil {
		return err
	}
	length := r.order.uint32(body)
	captured := length
	if from.snapBytes != 0 {
		captured = min(length, from.snapBytes)
	}
	r.record.Time, r.record.Untimed = r.latest, true
	return r.setNGPacket(from, body[simpleFieldBytes:], captured, length, false)
}

func (r *Reader) packetInterface(interfaceID uint32) (*captureInterface, error) {
	if interfaceID >= uint32(len(r.interfaces)) {
		return nil, corruptf("a packet is on interface %d, which the file does not describe", interfaceID)
	}
	// An unreadable interface matters only once it has a packet that is wanted.
	from := &r.interfaces[interfaceID]
	if !from.readable && (r.options.Ignores == nil || !r.options.Ignores(from.identity)) {
		return nil, from.refusal()
	}
	return from, nil
}

func (r *Reader) setNGPacket(from *captureInterface, data []byte, captured, length uint32, hasOptions bool) error {
	if err := checkLengths(captured, length); err != nil {
		return err
	}
	if int(captured) > len(data) {
		return corruptf("a packet claims %d bytes in a block that holds %d", captured, len(data))
	}
	var facts packetFacts
	if options := skip(data, padded(int(captured))); hasOptions && len(options) > 0 {
		facts = r.readPacketOptions(options)
	}
	r.setPacket(from, facts, data[:captured], int(length))
	return nil
}

// readPacketOptions reads a packet's flags and comments. Options that are damaged do not spoil the packet.
func (r *Reader) readPacketOptions(options []byte) (facts packetFacts) {
	const optionFlags, directionMask = 2, 3
	_ = r.eachOption(options, func(code uint16, value []byte) error {
		if code == optionFlags && len(value) == 4 {
			if d := Direction(r.order.uint32(value) & directionMask); d <= DirectionOut {
				facts.direction = d
			}
		}
		if code == optionComment && facts.segments == 0 {
			facts.segments = segmentsIn(value)
		}
		return nil
	})
	return facts
}

// eachOption takes the end of a block's body, whose length is a multiple of 4.
func (r *Reader) eachOption(options []byte, visit func(code uint16, value []byte) error) error {
	const optionEnd, headerBytes = 0, 4
	for len(options) > 0 {
		code, length := r.order.uint16(options), int(r.order.uint16(options[2:]))
		if code == optionEnd {
			break
		}
		if headerBytes+padded(length) > len(options) {
			return corruptf("an option claims %d bytes", length)
		}
		if err := visit(code, options[headerBytes:][:length]); err != nil {
			return err
		}
		options = options[headerBytes+padded(length):]
	}
	return nil
}
