package policer

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"
)

const (
	// The default burst outlasts TCP's shortest retransmission timeout of 200 ms, and
	// holds the largest ordinary GSO aggregate.
	defaultBurstTime, leastBurstBytes = 250 * time.Millisecond, 65_536
	// A queue adds its length to every packet's latency, so it is kept shorter.
	defaultQueueTime, leastQueueBytes = 100 * time.Millisecond, 15_000
	leastBurstPackets                 = 5

	defaultMaxDelay = 100 * time.Millisecond
	defaultMaxFlows = 65_536
)

// WithDefaults returns a valid rule with every default that applies to it filled in.
// A bucket's Burst becomes Packets or Bytes, and each override that limits gets its own
// Rate and Burst. IPv4-mapped addresses become IPv4. The overrides are copies; their Flows and
// the Match may be shared with r.
func (r Rule) WithDefaults() Rule {
	r.unmap(new(origin))
	if !r.limits() {
		return r
	}
	r.Overrides = slices.Clone(r.Overrides)
	for i := range r.Overrides {
		if o := &r.Overrides[i]; !o.Exempt && !o.Block {
			limit := r.limitOf(o)
			o.Rate, o.Burst = limit.Rate, limit.Burst
		}
	}
	r.Limit = r.limitOf(&Override{})
	if r.Per.hasAddress() {
		r.Prefix4, r.Prefix6 = r.prefixLength(netip.IPv4Unspecified()), r.prefixLength(netip.IPv6Unspecified())
	}
	if r.Per != PerAll {
		r.MaxFlows = cmp.Or(r.MaxFlows, defaultMaxFlows)
	}
	if r.Algorithm == TokenBucket && r.Action.Kind == ActionDelay {
		r.MaxDelay = cmp.Or(r.MaxDelay, defaultMaxDelay)
	}
	if r.Action.Kind == ActionMark {
		r.Action.MarkMask = cmp.Or(r.Action.MarkMask, math.MaxUint32)
	}
	return r
}

// limits reports whether the rule is of the kind that has a rate.
func (r *Rule) limits() bool { return !r.Exempt && !r.Block }

// prefixLength returns how many bits of such an address name a flow.
func (r *Rule) prefixLength(addr netip.Addr) int {
	if addr.Is4() {
		return cmp.Or(r.Prefix4, 32)
	}
	return cmp.Or(r.Prefix6, 128)
}

// limitOf returns the limit of an override's flows, with defaults filled in. A missing burst
// is the rule's as it was written, so a time or the default scales with the override's rate.
func (r *Rule) limitOf(o *Override) Limit {
	l := r.Limit
	l.Rate = cmp.Or(o.Rate, r.Rate)
	if !l.isBucket() {
		l.Window = cmp.Or(l.Window, r.Rate.period)
		return l
	}
	l.Burst = cmp.Or(o.Burst, r.Burst)
	count := l.burstCount(l.Algorithm == LeakyBucket && r.Action.Kind == ActionDelay)
	l.Burst = Burst{Packets: count}
	if l.Rate.bytes {
		l.Burst = Burst{Bytes: count}
	}
	return l
}

func (l Limit) isBucket() bool { return l.Algorithm == TokenBucket || l.Algorithm == LeakyBucket }

func (l Limit) burstCount(isQueue bool) uint64 {
	if l.Burst.Time != 0 {
		return l.Rate.in(l.Burst.Time)
	}
	if l.Burst != (Burst{}) {
		return max(l.Burst.Packets, l.Burst.Bytes)
	}
	span, least := defaultBurstTime, uint64(leastBurstBytes)
	if isQueue {
		span, least = defaultQueueTime, leastQueueBytes
	}
	if !l.Rate.bytes {
		least = leastBurstPackets
	}
	return max(l.Rate.in(span), least)
}
