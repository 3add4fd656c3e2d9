package capture

import (
	"math"
	"math/bits"
	"time"
)

const (
	optionEnd            = 0
	optionTimeResolution = 9
	optionFCSLength      = 13
	optionTimeOffset     = 14
)

func (r *Reader) addInterface(body []byte) error {
	if len(r.interfaces) == maxInterfaces {
		return corruptf("a section has over %d interfaces", maxInterfaces)
	}
	added := newPort(LinkType(r.order.uint16(body)))
	added.snapBytes = r.order.uint32(body[4:])
	for options := body[interfaceFieldBytes:]; len(options) > 0; {
		code, length := r.order.uint16(options), int(r.order.uint16(options[2:]))
		if code == optionEnd {
			break
		}
		padded := 4 + (length+3)&^3
		if padded > len(options) {
			return corruptf("an interface option claims %d bytes", length)
		}
		if err := added.setOption(code, options[4:4+length], r.order); err != nil {
			return err
		}
		options = options[padded:]
	}
	r.interfaces = append(r.interfaces, added)
	return nil
}

func (p *captureInterface) setOption(code uint16, value []byte, order byteOrder) error {
	switch {
	case code == optionTimeResolution && len(value) == 1:
		return p.setResolution(value[0])
	case code == optionTimeOffset && len(value) == 8:
		p.offsetSeconds = int64(order.uint64(value))
	case code == optionFCSLength && len(value) == 1:
		// The specification says bits, but its own example is in bytes.
		if p.fcsBytes = int(value[0]); p.fcsBytes >= 8 {
			p.fcsBytes /= 8
		}
	}
	return nil
}

// setResolution takes a negative power of ten or, with the top bit set, of two.
func (p *captureInterface) setResolution(resolution uint8) error {
	base, power := uint64(10), resolution&0x7f
	if resolution&0x80 != 0 {
		base = 2
	}
	p.ticksPerSecond = 1
	for range power {
		if p.ticksPerSecond > math.MaxUint64/base {
			return corruptf("an interface counts time in units of %d^-%d s", base, power)
		}
		p.ticksPerSecond *= base
	}
	return nil
}

// lastSecond ends the range of a pcap timestamp, in 2106. Holding pcapng to it as well
// keeps every sum of a time and a delay within 63 bits of nanoseconds.
const lastSecond = math.MaxUint32

// time reports false outside that range, where captures from a broken clock really lie.
func (p *captureInterface) time(ticks uint64) (time.Time, bool) {
	whole, fraction := ticks/p.ticksPerSecond, ticks%p.ticksPerSecond
	seconds := int64(whole) + p.offsetSeconds
	if whole > math.MaxInt64 || seconds < 0 || seconds > lastSecond {
		return time.Time{}, false
	}
	high, low := bits.Mul64(fraction, uint64(time.Second))
	nanos, _ := bits.Div64(high, low, p.ticksPerSecond)
	return time.Unix(seconds, int64(nanos)), true
}
