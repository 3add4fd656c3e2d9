package capture

import (
	"time"

	"github.com/weir/weir/policer"
)

// A Clock keeps a replay's time going when a capture's was set back, or when captures were joined end to
// end. An engine's clock never runs backwards, so all that follows would otherwise seem one burst.
type Clock struct {
	previousNanos int64
	shift         time.Duration
}

const (
	// leastStep is more disorder than buffering brings.
	leastStep = 2 * time.Second
	// mostShift keeps any capture's times within 64 bits of nanoseconds.
	mostShift = 100 * 365 * 24 * time.Hour
)

// Shift takes each packet's time in turn, and returns what to add to it.
func (c *Clock) Shift(at time.Time) time.Duration {
	step := time.Duration(at.UnixNano() - c.previousNanos)
	c.previousNanos = at.UnixNano()
	switch {
	case step <= -leastStep:
		c.shift = min(c.shift-step, mostShift)
	case step >= leastStep && step >= c.shift-leastStep:
		// The capture is back at its former time, so those were strays.
		c.shift = 0
	}
	return c.shift
}

// Shifted returns the record's packet at a later time. It uses room only if that differs.
func (r *Record) Shifted(shift time.Duration, room *policer.Packet) *policer.Packet {
	if shift == 0 {
		return &r.Packet
	}
	*room = r.Packet
	room.Time = r.Time.Add(shift)
	return room
}
