package oracle

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A total is a token bucket that is charged for every packet of the flows below it.
type total struct {
	bucket
	limit limit
	stats policer.PoolStats
	// above is the total that this one lies in, or nil.
	above *total
	// booked is the sum of the guarantees under it.
	booked number
}

// newTotals gives the rule its totals. Each stays as full as the one of its name was.
func (r *rule) newTotals(old []*total, now time.Time) {
	pools := r.Pools
	if r.Total != (policer.Rate{}) {
		pools = slices.Insert(slices.Clone(pools), 0, policer.Pool{Total: r.Total, TotalBurst: r.TotalBurst})
	}
	for _, pool := range pools {
		t := &total{stats: policer.PoolStats{Rule: r.Name, Name: pool.Name}}
		t.limit = limitOf(policer.Rule{Limit: policer.Limit{Rate: pool.Total, Burst: pool.TotalBurst}}, policer.Override{})
		if was := totalNamed(old, pool.Name); was != nil {
			was.advanceTo(now)
			if t.stats, t.bucket = was.stats, was.bucket; !t.limit.equal(was.limit) {
				full := was.backlog().div(was.limit.refill().ceil()).atMost(whole(1))
				t.level = full.mul(t.limit.refill().ceil()).ceil().mul(t.limit.perNano)
			}
		}
		units, nanos := pool.Total.Ratio()
		t.stats.InBytes, t.stats.TotalPerSecond = pool.Total.InBytes(), float64(units)*1e9/float64(nanos)
		r.totals = append(r.totals, t)
	}
	for i, pool := range pools {
		if pool.Name != "" {
			r.totals[i].above = totalNamed(r.totals, pool.Pool)
		}
	}
	for _, t := range r.totals {
		t.booked = r.booked(t)
	}
}

func totalNamed(totals []*total, name string) *total {
	if i := slices.IndexFunc(totals, func(t *total) bool { return t.stats.Name == name }); i >= 0 {
		return totals[i]
	}
	return nil
}

// advanceTo takes the zero time for any before the first packet.
func (t *total) advanceTo(now time.Time) {
	if !now.IsZero() {
		t.advance(t.limit, instant(now))
	}
}

// refill is the time in which an empty bucket fills.
func (l limit) refill() number { return l.allowance.div(l.perNano) }

// backlog is the time in which the total comes to rest, in whole nanoseconds.
func (t *total) backlog() number { return t.level.div(t.limit.perNano).ceil() }

// Prices are nanoseconds for each unit, and multiples of priceGrain below priceBound.
var (
	priceGrain = whole(1).div(whole(1 << 16))
	priceBound = whole(1 << 48)
)

func roundPrice(price, bound number) number {
	return price.div(priceGrain).floor().mul(priceGrain).atMost(bound.sub(priceGrain))
}

func priceOf(perNano number) number {
	return roundPrice(whole(1).div(perNano), priceBound).atLeast(priceGrain)
}

// price returns what the total asks of a flow of weight 1 with this limit, and by what part it raises
// the prices of the totals above it. Both are zero for the first quarter of the burst. A part x of the
// way through the rest, the price has doubled 2x + 30x³ times, and the markup is 8x, up to a quarter.
func (r *rule) price(t *total, flow limit) (price, markup number) {
	const steps = 4096
	refill := t.limit.refill().floor()
	free := refill.div(whole(4)).floor()
	if t.backlog().cmp(free) <= 0 {
		return number{}, number{}
	}
	step := refill.sub(free).div(whole(steps)).floor().add(whole(1))
	x := t.backlog().sub(free).div(step).floor().div(whole(steps)).atMost(whole(1))
	doublings := whole(2).add(whole(30).mul(x).mul(x)).mul(x).mul(whole(256)).floor().div(whole(256))

	markup = x.mul(whole(8 * 256)).floor().div(whole(256)).atMost(whole(1).div(whole(4)))
	price = priceOf(t.limit.perNano)
	if r.Share == policer.ShareByRate {
		price = priceOf(flow.perNano)
	}
	for ; doublings.cmp(whole(1)) >= 0; doublings = doublings.sub(whole(1)) {
		price = price.add(price)
	}
	return roundPrice(price.mul(doublings.add(whole(1))), priceBound.div(whole(256))), markup
}

// A share is what the totals above a flow ask of it now.
type share struct {
	totals []*total
	flow   limit
	price  number
	// yields says that the flow has no guarantee, and others of its rule do.
	yields bool
}

func (r *rule) share(o policer.Override, flow limit, now time.Time) share {
	guaranteed := func(o policer.Override) bool { return !r.guaranteeOf(o).isZero() }
	s := share{flow: flow, yields: !guaranteed(o) && slices.ContainsFunc(r.Overrides, guaranteed)}
	var markupBelow number
	for t := totalNamed(r.totals, o.Pool); t != nil; t = t.above {
		t.advanceTo(now)
		price, markup := r.price(t, flow)
		s.price = s.price.atLeast(roundPrice(price.mul(markupBelow.add(whole(1))), priceBound.div(whole(256))))
		s.totals, markupBelow = append(s.totals, t), markupBelow.atLeast(markup)
	}
	if s.price = roundPrice(s.price.div(whole(cmp.Or(o.Weight, 1))), priceBound); guaranteed(o) {
		s.price = s.price.atMost(priceOf(r.guaranteeOf(o)))
	}
	return s
}

// cost returns what so many units take from the flow's own allowance.
func (s share) cost(units number) number {
	own := units.div(s.flow.perNano).floor()
	nanos := s.price.mul(units).floor().atMost(priceBound.sub(whole(1)))
	if nanos.cmp(own) <= 0 {
		return units
	}
	return nanos.atMost(own.mul(whole(64)).atLeast(whole(4 * time.Second))).mul(s.flow.perNano)
}

// admits reports whether every total has room for so many units, and a flow that has used so much
// can pay for them. A flow that has used nothing always can.
func (s share) admits(units, used number) bool {
	cost := s.cost(units)
	return s.hasRoom(units) && (cost.cmp(units) == 0 || used.isZero() || used.add(cost).cmp(s.burst()) <= 0)
}

// admitsAsDebt is admits with a further burst, which must hold all of the packet.
func (s share) admitsAsDebt(first, all, used number) bool {
	cost := s.cost(all)
	return s.hasRoom(first) && (cost.cmp(all) == 0 || used.add(cost).cmp(s.burst().mul(whole(2))) <= 0)
}

// burst is the flow's, cut to whole nanoseconds.
func (s share) burst() number { return s.flow.refill().floor().mul(s.flow.perNano) }

func (s share) hasRoom(units number) bool {
	for _, t := range s.totals {
		refill := t.limit.refill().floor()
		if t.level.add(units).cmp(t.limit.allowance) > 0 || s.yields && t.backlog().cmp(refill.sub(refill.div(whole(8)).floor())) > 0 {
			return false
		}
	}
	return true
}

func (s share) charge(units number) {
	for _, t := range s.totals {
		t.charge(t.limit, units)
	}
}

func (s share) count(size policer.Count, exceeded bool) {
	for _, t := range s.totals {
		if add(&t.stats.Matched, size); exceeded {
			add(&t.stats.Exceeded, size)
		}
	}
}

func (r *rule) poolStats(now time.Time) (all []policer.PoolStats) {
	for _, t := range r.totals {
		own, perNano := limitOf(r.Rule, policer.Override{}), t.limit.perNano
		if r.Share == policer.ShareByRate {
			perNano = perNano.atMost(own.perNano)
		}
		s := r.share(policer.Override{Pool: t.stats.Name}, own, now)
		for _, above := range s.totals {
			perNano = perNano.atMost(above.limit.perNano)
		}
		if !s.price.isZero() {
			perNano = perNano.atMost(whole(1).div(s.price))
		}
		stats, perSecond := t.stats, perNano.mul(whole(time.Second))
		stats.SharePerSecond, _ = perSecond.r.Float64()
		all = append(all, stats)
	}
	return all
}
