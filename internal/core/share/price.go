package share

import (
	"math/bits"

	"github.com/weir/weir/internal/core/compile"
)

// A packet costs its flow at most longestNanos, or slowest times what it does at the flow's own
// rate if that is more. A flow that met a tiny share is then not held up long after.
const (
	longestNanos = 4_000_000_000
	slowest      = 64
)

// An asking gathers what the totals above a flow ask of it, from the innermost out.
// bpf/share/price.h is the twin of this file.
type asking struct {
	// highest is what a unit costs a flow of weight 1.
	highest uint64
	// markup is what the pools so far add to the prices of the totals above them, in 256ths.
	markup uint64
}

// A pool that outer totals hold to a little more than its own fills slowly, and its price would take
// seconds to pass theirs. So as it starts to fill, it adds up to a quarter to theirs. With more, the
// totals would work against each other.
const stepsPerMarkup, mostMarkup = 2, 64

// add takes in a total with this backlog. The first quarter of its burst is free.
func (a *asking) add(pool *compile.Pool, base, backlogNanos uint64) {
	freeNanos := pool.Limit.Depth.Nanos / 4
	if backlogNanos <= freeNanos {
		return
	}
	steps := min((backlogNanos-freeNanos)/pool.StepNanos, compile.PriceSteps)
	a.highest = max(a.highest, product(priceAt(base, steps), 256+a.markup)/256)
	a.markup = max(a.markup, min(steps/stepsPerMarkup, mostMarkup))
}

// priceAt returns a price that starts at base and doubles 32 times over all the steps: gently at
// first, so that a lone TCP stream that overshoots is not cut far below the total, and then steeply
// enough for any number of flows.
func priceAt(base, steps uint64) uint64 {
	// This counts in 256ths of a doubling, and the price rises in a straight line within each.
	rise := (2*steps + 30*steps*steps*steps/(compile.PriceSteps*compile.PriceSteps)) / 16
	return product(base, (256+rise%256)<<(rise/256)) / 256
}

// baseOf returns the price at which a total starts: that of its own rate, so that one flow can fill
// it, or by rate that of the flow's.
func baseOf(rule *compile.Rule, pool *compile.Pool, flow *compile.Limit) uint64 {
	if rule.SharesByRate {
		return flow.Price
	}
	return pool.Limit.Price
}

// priceFor turns the highest price of the totals above a flow into the flow's own.
func priceFor(flow *compile.Limit, highest uint64) uint64 {
	price := highest / uint64(flow.Weight)
	if flow.GuaranteedPrice != 0 {
		return min(price, flow.GuaranteedPrice)
	}
	return price
}

// Cost returns the time that so many units take at the flow's share, or zero if its own rate is tighter.
func (q *Quote) Cost(flow *compile.Limit, units uint64) (nanos uint64) {
	if q.price == 0 {
		return 0
	}
	ownNanos := flow.TimeFor(units).Nanos
	nanos = product(q.price, units) >> compile.PriceShift
	if nanos <= ownNanos {
		return 0
	}
	return min(nanos, max(longestNanos, slowest*ownNanos))
}

// product stops at the largest number.
func product(a, b uint64) uint64 {
	if high, low := bits.Mul64(a, b); high == 0 {
		return low
	}
	return 1<<64 - 1
}
