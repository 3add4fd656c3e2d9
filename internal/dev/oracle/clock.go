package oracle

import (
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A clock is a total's virtual time, in whole ticks. It moves in whole steps of real time.
type clock struct {
	ticks number
	// recent is what it gained lately. What is older fades, with creditTime as the time constant.
	recent number
	// movedAt is when it last moved, and above is what the clock of the total above showed then.
	movedAt, above number
	born           time.Time
}

var (
	clockStep  = whole(1 << 18)
	creditTime = whole(1 << 28)
	// tagMemory is how long a tag holds, and the most time that a clock makes up for.
	tagMemory    = whole(1 << 36)
	ticksPerNano = whole(1 << 16)
)

// ticksPerUnit is for a byte or a packet or, by rate, for a nanosecond of a flow's own rate.
func (r *rule) ticksPerUnit() number {
	if inBytes(r.Rule) || r.Share == policer.ShareByRate {
		return ticksPerNano
	}
	return whole(1 << 24)
}

// ticksIn returns what the total's clock gains in a time, if one flow has all of it or, by rate, each has its own rate.
func (r *rule) ticksIn(t *total, nanos number) number {
	if r.Share == policer.ShareByRate {
		return nanos.mul(ticksPerNano)
	}
	grain := whole(1 << 32)
	speed := t.limit.perNano.mul(r.ticksPerUnit()).mul(grain).floor().atLeast(whole(1)).atMost(whole(1 << 56))
	return nanos.mul(speed).div(grain).floor()
}

// gain returns what the total's clock gains in a time. For the first eighth of the burst, that is twice
// ticksIn. A part x of the way through the rest, it has halved 6x + 30x³ times.
func (r *rule) gain(t *total, nanos number) number {
	eighth := full.div(whole(8))
	x := t.fullness().sub(eighth).div(full.sub(eighth)).atLeast(number{})
	halvings := whole(6).add(whole(30).mul(x).mul(x)).mul(x).mul(whole(256)).floor().div(whole(256))
	gain := r.ticksIn(t, nanos).mul(whole(2)).div(whole(512)).floor().mul(whole(512))
	for ; halvings.cmp(whole(1)) >= 0; halvings = halvings.sub(whole(1)) {
		gain = gain.div(whole(2))
	}
	return gain.mul(whole(1).sub(halvings.div(whole(2)))).floor()
}

// advanced returns the clocks of a pool and the totals above it, as of now. None gains more than the one above.
func (r *rule) advanced(totals []*total, now time.Time) []clock {
	clocks := make([]clock, len(totals))
	for i, t := range slices.Backward(totals) {
		clocks[i] = t.clock
		if now.IsZero() {
			continue
		}
		c, step := &clocks[i], instant(now).div(clockStep).floor().mul(clockStep)
		elapsed := step.sub(c.movedAt).atMost(tagMemory)
		if elapsed.isZero() {
			continue
		}
		gain, most := r.gain(t, elapsed), r.ticksIn(t, creditTime)
		if t.above != nil {
			above := clocks[i+1]
			gain, most = gain.atMost(above.ticks.sub(c.above).atLeast(number{})), most.atMost(above.recent)
			c.above = above.ticks
		}
		recent := c.recent.add(gain)
		faded := recent.mul(clockStep).div(creditTime.add(elapsed)).floor().mul(elapsed.div(clockStep))
		c.movedAt, c.ticks, c.recent = step, c.ticks.add(gain), recent.sub(faded).atMost(most)
	}
	return clocks
}
