package oracle

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/weir/weir/policer"
)

// guaranteeOf returns what an override's flows get however full their totals are, in units a nanosecond.
// It is at most their rate, and shrinks by what each total above them lacks.
func (r *rule) guaranteeOf(o policer.Override) number {
	written := r.writtenGuarantee(o)
	if written.isZero() {
		return written
	}
	scaled := written
	for t := totalNamed(r.totals, o.Pool); t != nil; t = t.above {
		if t.booked.cmp(t.limit.perNano) > 0 {
			scaled = scaled.mul(t.limit.perNano).div(t.booked)
		}
	}
	if scaled.cmp(written) == 0 {
		return written
	}
	return roundGuarantee(scaled, inBytes(r.Rule))
}

func (r *rule) writtenGuarantee(o policer.Override) number {
	units, nanos := o.Guarantee.Ratio()
	if units == 0 {
		return number{}
	}
	return whole(units).div(whole(nanos)).atMost(limitOf(r.Rule, o).perNano)
}

// booked returns the sum of the guarantees under a total, to which each pool in it adds at most its own total.
func (r *rule) booked(t *total) (sum number) {
	largest := map[policer.Flow]number{}
	for _, o := range r.Overrides {
		for _, f := range o.Flows {
			if group := cmp.Or(o.Group, f.Group); group != "" {
				f = policer.Flow{Group: group}
			}
			if o.Pool == t.stats.Name {
				largest[f] = largest[f].atLeast(r.writtenGuarantee(o).mul(r.flowsUnder(f.Src)).mul(r.flowsUnder(f.Dst)))
			}
		}
	}
	for _, amount := range largest {
		sum = sum.add(amount)
	}
	for _, inner := range r.totals {
		if inner.above == t {
			sum = sum.add(r.booked(inner).atMost(inner.limit.perNano))
		}
	}
	return sum
}

func (r *rule) flowsUnder(p netip.Prefix) number {
	bits, bits6 := prefixBits(r.Rule)
	if p.Addr().Is6() {
		bits = bits6
	}
	count := whole(1)
	for ; p.IsValid() && bits > p.Bits(); bits-- {
		count = count.add(count)
	}
	return count
}

// roundGuarantee keeps four digits of the packets or bits in a second or, if that is under one, in a day.
// Less than the lowest rate is none.
func roundGuarantee(perNano number, inBytes bool) number {
	const day = 24 * time.Hour
	parts, lowest := whole(1), whole(1).div(whole(day))
	if inBytes {
		parts, lowest = whole(8), whole(1000).div(whole(day))
	}
	if perNano.cmp(lowest) < 0 {
		return number{}
	}
	scale := parts.mul(whole(time.Second))
	if perNano.mul(scale).cmp(whole(1)) < 0 {
		scale = parts.mul(whole(day))
	}
	for perNano.mul(scale).cmp(whole(1000)) < 0 {
		scale = scale.mul(whole(10))
	}
	for perNano.mul(scale).cmp(whole(10_000)) >= 0 {
		scale = scale.div(whole(10))
	}
	return perNano.mul(scale).floor().div(scale)
}
