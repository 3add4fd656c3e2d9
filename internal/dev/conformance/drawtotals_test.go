package conformance

import (
	"fmt"
	"slices"

	"github.com/weir/weir/policer"
)

func canShare(r policer.Rule) bool {
	return r.Algorithm == policer.TokenBucket && r.Action.Kind != policer.ActionDelay && r.Per != policer.PerAll
}

func withoutTotals(r policer.Rule) policer.Rule {
	if r.Rate == (policer.Rate{}) {
		r.Rate = r.Total
	}
	r.Total, r.TotalBurst, r.Share, r.Pools = policer.Rate{}, policer.Burst{}, policer.ShareEqual, nil
	r.Overrides = slices.Clone(r.Overrides)
	for i := range r.Overrides {
		o := &r.Overrides[i]
		o.Pool, o.Weight, o.Guarantee = "", 0, policer.Rate{}
	}
	return r
}

func (d *draw) maybeWithTotals(r policer.Rule) policer.Rule {
	if canShare(r) && d.chance(2) {
		return d.withTotals(r)
	}
	return r
}

// withTotals gives a rule a tree of totals that a few of its flows fill. Pools are named by their
// position, and half of the totals have the same figures, so that many last through a change.
func (d *draw) withTotals(r policer.Rule) policer.Rule {
	rate := func(packets int) policer.Rate {
		text := fmt.Sprintf("%d/%v", packets, d.idle)
		if r.Rate.InBytes() {
			text = fmt.Sprintf("%dB/%v", 1301*packets, d.idle)
		}
		rate, err := policer.ParseRate(text)
		if err != nil {
			panic(err)
		}
		return rate
	}
	figures := func() (policer.Rate, policer.Burst) {
		packets, burst := 7, uint64(12)
		if d.chance(2) {
			packets, burst = 2+d.IntN(12), d.magnitude(2, 40)
		}
		if r.Rate.InBytes() {
			return rate(packets), policer.Burst{Bytes: 1301 * burst}
		}
		return rate(packets), policer.Burst{Packets: burst}
	}
	names := []string{""}
	for i := range oneOf(d, 0, 1, 4, 8) {
		pool := policer.Pool{Name: fmt.Sprint("p", i), Pool: oneOf(d, names[i], names[i], oneOf(d, names...))}
		pool.Total, pool.TotalBurst = figures()
		r.Pools, names = append(r.Pools, pool), append(names, pool.Name)
	}
	if len(r.Pools) == 0 || !d.chance(4) {
		r.Total, r.TotalBurst = figures()
	}
	r.Share = oneOf(d, policer.ShareEqual, policer.ShareByRate)
	for _, o := range r.Overrides {
		pool, weight, guarantee := oneOf(d, names...), oneOf(d, 0, 2, 100), oneOf(d, policer.Rate{}, policer.Rate{}, rate(1))
		r = ifValid(r, func(r *policer.Rule) {
			for i := range r.Overrides {
				if same := &r.Overrides[i]; same.Group == o.Group && (o.Group != "" || slices.Equal(same.Flows, o.Flows)) {
					same.Pool, same.Weight, same.Guarantee = pool, weight, guarantee
				}
			}
		})
	}
	if r.Total != (policer.Rate{}) && d.chance(3) {
		r = ifValid(r, func(r *policer.Rule) { r.Rate, r.Burst = policer.Rate{}, policer.Burst{} })
	}
	return r
}

// ifValid returns the rule with a change, unless that makes it invalid.
func ifValid(r policer.Rule, change func(*policer.Rule)) policer.Rule {
	p := (&policer.Policy{Rules: []policer.Rule{r}}).Clone()
	if change(&p.Rules[0]); p.Validate() != nil {
		return r
	}
	return p.Rules[0]
}
