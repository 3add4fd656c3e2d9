package oracle

import (
	"cmp"
	"time"

	"github.com/weir/weir/policer"
)

func prefixBits(r policer.Rule) (bits4, bits6 int) {
	bits6 = 64
	if r.Per&policer.PerFlow == policer.PerFlow {
		bits6 = 128
	}
	return cmp.Or(r.Prefix4, 32), cmp.Or(r.Prefix6, bits6)
}

func isBucket(r policer.Rule) bool {
	return r.Algorithm == policer.TokenBucket || r.Algorithm == policer.LeakyBucket
}

func inBytes(r policer.Rule) bool { return cmp.Or(r.Rate, r.Total).InBytes() }

func isQueue(r policer.Rule) bool {
	return r.Algorithm == policer.LeakyBucket && r.Action.Kind == policer.ActionDelay
}

func window(r policer.Rule) time.Duration { return cmp.Or(r.Window, r.Rate.Period()) }

func maxDelay(r policer.Rule) time.Duration { return cmp.Or(r.MaxDelay, 100*time.Millisecond) }

// A limit is what one flow is held to: its rule's figures, or its override's.
type limit struct {
	perNano, allowance number
}

func (l limit) equal(o limit) bool {
	return l.perNano.cmp(o.perNano) == 0 && l.allowance.cmp(o.allowance) == 0
}

func limitOf(r policer.Rule, o policer.Override) limit {
	units, nanos := cmp.Or(o.Rate, r.Rate, r.Total).Ratio()
	perNano := whole(units).div(whole(nanos))
	in := func(d time.Duration) number { return perNano.mul(whole(d)).floor() }

	burst := cmp.Or(o.Burst, r.Burst)
	if cmp.Or(o.Rate, r.Rate) == (policer.Rate{}) {
		burst = cmp.Or(burst, r.TotalBurst)
	}
	switch {
	case !isBucket(r):
		return limit{perNano, in(window(r))}
	case burst.Time != 0:
		return limit{perNano, in(burst.Time)}
	case burst != policer.Burst{}:
		return limit{perNano, whole(burst.Packets + burst.Bytes)}
	}
	span, least := 250*time.Millisecond, 65536
	if isQueue(r) {
		span, least = 100*time.Millisecond, 15000
	}
	if !inBytes(r) {
		least = 5
	}
	return limit{perNano, in(span).atLeast(whole(least))}
}

// A shape is what must stay the same for a rule to keep what its flows have used through a change.
type shape struct {
	per       policer.Fields
	slots     int
	inBytes   bool
	algorithm policer.Algorithm
	window    time.Duration
}

func (r *rule) shape() shape {
	s := shape{
		per: r.Per, slots: r.Slots,
		inBytes: inBytes(r.Rule), algorithm: r.Algorithm,
	}
	if !isBucket(r.Rule) {
		s.window = window(r.Rule)
	}
	return s
}
