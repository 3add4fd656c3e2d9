package fairness

import (
	"math/big"
	"slices"
)

// A vessel is a flow as water-filling sees it. At a level it holds weight × level, but at least
// least and at most most.
type vessel struct{ weight, least, most *big.Rat }

func whole(n int64) *big.Rat { return big.NewRat(n, 1) }

// vessels returns one for each flow, and those below each pool, if only some of the flows send.
func (t *Tree) vessels(sends func(flow int) bool) (vessels []vessel, below [][]*vessel) {
	vessels, below = make([]vessel, len(t.flows)), make([][]*vessel, len(t.pools))
	for i, f := range t.flows {
		weight, most := f.weight, f.offered
		if t.byRate {
			weight *= f.ceiling
		}
		if !sends(i) {
			most = 0
		} else if f.ceiling != 0 {
			most = min(most, f.ceiling)
		}
		vessels[i] = vessel{whole(weight), whole(min(f.guarantee, most)), whole(most)}
		for pool := range t.upFrom(f.pool) {
			below[pool] = append(below[pool], &vessels[i])
		}
	}
	return vessels, below
}

// fairRates returns what each flow gets under weighted max-min fairness.
func (t *Tree) fairRates(sends func(flow int) bool) []float64 {
	vessels, below := t.vessels(sends)
	// What a flow gets in a pool is the most that it can want of the totals above.
	for i, pool := range slices.Backward(t.pools) {
		fill(below[i], whole(pool.total))
	}
	rates := make([]float64, len(vessels))
	for i, v := range vessels {
		rates[i], _ = v.most.Float64()
	}
	return rates
}

// AvoidCloseCalls changes every total that is offered more than it holds, but less than a quarter
// more, by all of the flows or by half. Such a total takes seconds to use up its burst, and until
// then rightly lets its busy flows send more than their share.
func (t *Tree) AvoidCloseCalls() {
	_, ofAll := t.vessels(all)
	_, ofHalf := t.vessels(half)
	for i := range slices.Backward(t.pools) {
		total := &t.pools[i].total
		most, least := sums(ofAll[i])
		mostOfHalf, _ := sums(ofHalf[i])
		for _, offered := range []int64{most, mostOfHalf} {
			if *total < offered {
				*total = min(*total, offered*4/5)
			}
		}
		if *total < 2*least {
			*total = max(2*least, most)
		}
		fill(ofAll[i], whole(*total))
		fill(ofHalf[i], whole(*total))
	}
}

// sums rounds up.
func sums(vessels []*vessel) (most, least int64) {
	for _, v := range vessels {
		upper, _ := v.most.Float64()
		most, least = most+int64(upper)+1, least+v.least.Num().Int64()
	}
	return most, least
}

// fill raises the level until the vessels hold the total, and lowers the most of each to what it then holds.
func fill(vessels []*vessel, total *big.Rat) {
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
			return
		}
		left.Sub(left, taken)
		level.Set(m.level)
		weights.Add(weights, m.change)
	}
}

func (v *vessel) lowerTo(level *big.Rat) {
	holds := slices.MaxFunc([]*big.Rat{v.least, new(big.Rat).Mul(v.weight, level)}, (*big.Rat).Cmp)
	v.most = slices.MinFunc([]*big.Rat{v.most, holds}, (*big.Rat).Cmp)
}
