package capture

import (
	"math"
	"math/bits"
	"strings"
	"time"
)

const (
	optionName           = 2
	optionTimeResolution = 9
	optionFCSLength      = 13
	optionTimeOffset     = 14
)

func (r *Reader) addInterface(body []byte) error {
	if len(r.interfaces) == maxInterfaces {
		return corruptf("a section has over %d interfaces", maxInterfaces)
	}
	added := newInterface(LinkType(r.order.uint16(body)))
	added.snapBytes = r.order.uint32(body[4:])
	added.identity = Interface{Index: uint32(len(r.interfaces)), Known: true}
	err := r.eachOption(body[interfaceFieldBytes:], func(code uint16, value []byte) error { return added.setOption(code, value, r.order) })
	if err != nil {
		return err
	}
	r.interfaces = append(r.interfaces, added)
	return nil
}

func (c *captureInterface) setOption(code uint16, value []byte, order byteOrder) error {
	switch {
	case code == optionName:
		// Some writers end the name with a zero byte. The limit bounds the memory of many interfaces.
		const maxNameBytes = 256
		c.identity.Name = strings.TrimRight(string(value[:min(len(value), maxNameBytes)]), "\x00")
	case code == optionTimeResolution && len(value) == 1:
		return c.setResolution(value[0])
	case code == optionTimeOffset && len(value) == 8:
		c.offsetSeconds = int64(order.uint64(value))
	case code == optionFCSLength && len(value) == 1:
		// The specification says bits, but its own example is in bytes.
		c.fcsBytes = int(value[0])
		if c.fcsBytes >= 8 {
			c.fcsBytes /= 8
		}
	}
	return nil
}

// setResolution takes a negative power of ten or, with the top bit set, of two.
func (c *captureInterface) setResolution(resolution uint8) error {
	base, power := uint64(10), resolution&0x7f
	if resolution&0x80 != 0 {
		base = 2
	}
	c.ticksPerSecond = 1
	for range power {
		if c.ticksPerSecond > math.MaxUint64/base {
			return corruptf("an interface counts time in units of %d^-%d s", base, power)
		}
		c.ticksPerSecond *= base
	}
	return nil
}

// lastSecond ends the range of a pcap timestamp, in 2106. Holding pcapng to it as well
// keeps every sum of a time and a delay within 63 bits of nanoseconds.
const lastSecond = math.MaxUint32

// time reports false outside that range, where captures from a broken clock really lie.
func (c *captureInterface) time(ticks uint64) (time.Time, bool) {
	whole, fraction := ticks/c.ticksPerSecond, ticks%c.ticksPerSecond
	seconds := int64(whole) + c.offsetSeconds
	if whole > math.MaxInt64 || seconds < 0 || seconds > lastSecond {
		return time.Time{}, false
	}
	high, low := bits.Mul64(fraction, uint64(time.Second))
	nanos, _ := bits.Div64(high, low, c.ticksPerSecond)
	return time.Unix(seconds, int64(nanos)), true
}
