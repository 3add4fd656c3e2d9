package oracle

import (
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A total is a token bucket that is charged for every packet of the flows below it.
type total struct {
	bucket
	limit limit
	stats policer.PoolStats
	clock clock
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
		t := &total{stats: policer.PoolStats{Rule: r.Name, Name: pool.Name}, clock: clock{born: now}}
		t.limit = limitOf(policer.Rule{Limit: policer.Limit{Rate: pool.Total, Burst: pool.TotalBurst}}, policer.Override{})
		if pool.TotalBurst == (policer.Burst{}) && !pool.Total.InBytes() {
			t.limit.allowance = t.limit.allowance.atLeast(whole(32))
		}
		if was := totalNamed(old, pool.Name); was != nil {
			was.advanceTo(now)
			t.stats, t.bucket, t.clock = was.stats, was.bucket, was.clock
			if !t.limit.equal(was.limit) {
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

// fullness is the backlog in 4,096ths of the burst, each rounded up to whole nanoseconds.
func (t *total) fullness() number {
	part := t.limit.refill().floor().div(full).floor().add(whole(1))
	return t.backlog().div(part).floor().atMost(full)
}

var full = whole(4096)

func (t *total) isContended() bool {
	return t.backlog().cmp(t.limit.refill().floor().div(whole(8))) > 0
}

// totalsAbove returns the pool and the totals that it lies in, from the innermost out.
func (r *rule) totalsAbove(pool string, now time.Time) (totals []*total) {
	for t := totalNamed(r.totals, pool); t != nil; t = t.above {
		t.advanceTo(now)
		totals = append(totals, t)
	}
	return totals
}

func (r *rule) poolStats(now time.Time) (all []policer.PoolStats) {
	for _, t := range r.totals {
		totals, stats, perNano := r.totalsAbove(t.stats.Name, now), t.stats, t.limit.perNano
		for _, above := range totals {
			perNano = perNano.atMost(above.limit.perNano)
		}
		stats.Full = slices.ContainsFunc(totals, (*total).isContended)
		speed := r.advanced(totals, now)[0].recent.div(creditTime).div(r.ticksPerUnit())
		switch {
		case r.Share == policer.ShareByRate:
			if !stats.Full {
				speed = whole(1)
			}
			stats.ShareOfRate, _ = speed.r.Float64()
			perNano = perNano.atMost(speed.mul(limitOf(r.Rule, policer.Override{}).perNano))
		case stats.Full:
			perNano = perNano.atMost(speed)
		}
		perSecond := perNano.mul(whole(time.Second))
		stats.SharePerSecond, _ = perSecond.r.Float64()
		all = append(all, stats)
	}
	return all
}
