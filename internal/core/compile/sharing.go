package compile

import (
	"math/bits"

	"github.com/weir/weir/policer"
)

// PriceShift makes a price the time that one unit costs, in 2^-16 ns.
const PriceShift = 16

// Sharing is a flow's part in its rule's totals. It is zero under a rule that has none.
type Sharing struct {
	// Price is that of the limit's own rate.
	Price uint64
	// GuaranteedPrice is the most that totals may ask, or zero without a guarantee.
	GuaranteedPrice uint64
	// Pool is the innermost total above, counted from 1 among those of the rule, or zero for none.
	Pool   uint32
	Weight uint32
}

// RuleLimits makes the limits of one rule's flows. They depend on no other override or rule.
type RuleLimits struct {
	written policer.Limit
	// pools gives Sharing.Pool by name. The rule's own total has the empty name.
	pools map[string]uint32
}

// NewRuleLimits takes a rule with its defaults filled in, and does not read its overrides.
func NewRuleLimits(source *policer.Rule) RuleLimits {
	r := RuleLimits{written: source.Limit, pools: map[string]uint32{}}
	for i, pool := range totalsOf(source) {
		r.pools[pool.Name] = uint32(i) + 1
	}
	return r
}

// Of returns the limit of an override with its defaults filled in. The limit has no end.
func (r RuleLimits) Of(o *policer.Override) Limit {
	written := r.written
	written.Rate, written.Burst = o.Rate, o.Burst
	limit := NewLimit(written)
	if len(r.pools) == 0 {
		return limit
	}
	limit.Sharing = Sharing{Price: priceOf(o.Rate), Pool: r.pools[o.Pool], Weight: uint32(max(o.Weight, 1))}
	if o.Guarantee != (policer.Rate{}) {
		limit.GuaranteedPrice = priceOf(o.Guarantee)
	}
	return limit
}

// Own returns the limit of the flows that have no override.
func (r RuleLimits) Own() Limit {
	return r.Of(&policer.Override{Rate: r.written.Rate, Burst: r.written.Burst})
}

// totalsOf returns the rule's own total, if it has one, as a pool without a name, and then its pools.
func totalsOf(source *policer.Rule) []policer.Pool {
	if source.Total == (policer.Rate{}) {
		return source.Pools
	}
	return append([]policer.Pool{{Total: source.Total, TotalBurst: source.TotalBurst}}, source.Pools...)
}

// priceOf rounds down, but not to zero. Beyond three days for one unit, prices are all the same.
func priceOf(rate policer.Rate) uint64 {
	units, nanos := rate.Ratio()
	high, low := bits.Mul64(nanos, 1<<PriceShift)
	if high >= units {
		return 1<<64 - 1
	}
	price, _ := bits.Div64(high, low, units)
	return max(price, 1)
}
