package fairness

import (
	"cmp"
	"math"
	"math/big"
	"slices"
)

// A vessel is a flow as water-filling sees it. At a level it holds weight × level, but at least
// least and at most most.
type vessel struct{ weight, least, most *big.Rat }

func whole(n int64) *big.Rat { return big.NewRat(n, 1) }

// offers returns what each flow offers, if only some send.
func (t *Tree) offers(sends func(flow int) bool) []int64 {
	offers := make([]int64, len(t.flows))
	for i, f := range t.flows {
		if sends(i) {
			offers[i] = f.offered
		}
	}
	return offers
}

// vessels returns one for each flow, and those below each pool.
func (t *Tree) vessels(offers []int64) (vessels []vessel, below [][]*vessel) {
	vessels, below = make([]vessel, len(t.flows)), make([][]*vessel, len(t.pools))
	for i, f := range t.flows {
		weight, most := f.weight, offers[i]
		if t.byRate {
			weight *= f.ceiling
		}
		if f.ceiling != 0 {
			most = min(most, f.ceiling)
		}
		vessels[i] = vessel{whole(weight), whole(min(f.guarantee, most)), whole(most)}
		for pool := range t.upFrom(f.pool) {
			below[pool] = append(below[pool], &vessels[i])
		}
	}
	return vessels, below
}

// fairRates returns what each flow gets under weighted max-min fairness, and its share: the most that
// a flow of its weight and ceiling gets in its pool.
func (t *Tree) fairRates(offers []int64) (rates, shares []float64) {
	vessels, below := t.vessels(offers)
	levels := make([]float64, len(t.pools))
	// What a flow gets in a pool is the most that it can want of the totals above.
	for i, pool := range slices.Backward(t.pools) {
		levels[i] = fill(below[i], whole(pool.total))
	}
	rates, shares = make([]float64, len(vessels)), make([]float64, len(vessels))
	for i, v := range vessels {
		rates[i], _ = v.most.Float64()
		weight, _ := v.weight.Float64()
		shares[i] = float64(cmp.Or(t.flows[i].ceiling, t.pools[0].total))
		for pool := range t.upFrom(t.flows[i].pool) {
			shares[i] = min(shares[i], weight*levels[pool], float64(t.pools[pool].total))
		}
	}
	return rates, shares
}

// AvoidCloseCalls changes every total that is offered more than it holds, but less than a quarter
// more, by all of the flows or by half. Such a total takes seconds to use up its burst, and until
// then rightly lets its busy flows send more than their share.
func (t *Tree) AvoidCloseCalls() {
	t.hasCloseCalls = false
	_, ofAll := t.vessels(t.offers(all))
	_, ofHalf := t.vessels(t.offers(half))
	guarantees := make([]float64, len(t.pools))
	for _, f := range t.flows {
		for i := range t.upFrom(f.pool) {
			guarantees[i] += float64(f.guarantee)
		}
	}
	for i := range slices.Backward(t.pools) {
		total := &t.pools[i].total
		most, mostOfHalf := wanted(ofAll[i]), wanted(ofHalf[i])
		for _, offered := range []int64{most, mostOfHalf} {
			if isClose(*total, offered) {
				*total = offered * 4 / 5
			}
		}
		if least := int64(guarantees[i] / mostGuaranteed); *total < least {
			*total = least
			if isClose(least, most) || isClose(least, mostOfHalf) {
				*total = most * 5 / 4
			}
		}
		fill(ofAll[i], whole(*total))
		fill(ofHalf[i], whole(*total))
	}
}

func isClose(total, offered int64) bool { return total < offered && total > offered*4/5 }

// wanted rounds up.
func wanted(vessels []*vessel) (sum int64) {
	for _, v := range vessels {
		most, _ := v.most.Float64()
		sum += int64(most) + 1
	}
	return sum
}

// fill raises the level until the vessels hold the total, and lowers the most of each to what it then holds.
// It returns that level, which is infinite if they hold less.
func fill(vessels []*vessel, total *big.Rat) float64 {
	// At a mark, the rate at which the vessels together fill changes by a weight.
	type mark struct{ level, change *big.Rat }
	var marks []mark
	left := new(big.Rat).Set(total)
	for _, v := range vessels {
		left.Sub(left, v.least)
		marks = append(marks,
			mark{new(big.Rat).Quo(v.least, v.weight), v.weight},
			mark{new(big.Rat).Quo(v.most, v.weight), new(big.Rat).Neg(v.weight)})
	}
	slices.SortFunc(marks, func(a, b mark) int { return a.level.Cmp(b.level) })
	level, weights, taken := new(big.Rat), new(big.Rat), new(big.Rat)
	for _, m := range marks {
		if taken.Mul(taken.Sub(m.level, level), weights); taken.Cmp(left) > 0 {
			level.Add(level, left.Quo(left, weights))
			for _, v := range vessels {
				v.lowerTo(level)
			}
			reached, _ := level.Float64()
			return reached
		}
		left.Sub(left, taken)
		level.Set(m.level)
		weights.Add(weights, m.change)
	}
	return math.Inf(1)
}

func (v *vessel) lowerTo(level *big.Rat) {
	holds := slices.MaxFunc([]*big.Rat{v.least, new(big.Rat).Mul(v.weight, level)}, (*big.Rat).Cmp)
	v.most = slices.MinFunc([]*big.Rat{v.most, holds}, (*big.Rat).Cmp)
}
