package oracle

import (
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/policer"
)

// Edge returns the first time, from the latest packet's on and within the horizon, at which the
// flow of the packet has so little on record that the packet fits its limit under the rule.
// Tests send there and a nanosecond before.
func (m *Model) Edge(ruleIndex int, p Packet, horizon time.Duration) time.Time {
	r := m.rules[ruleIndex]
	key := p.Flow(r.Rule)
	if o, _, _ := r.override(key, m.now, r.protects(p)); o.Group != "" {
		key = policer.Flow{Group: o.Group}
	}
	if held := r.heldUntil[key].Sub(m.now); held > 0 {
		return m.now.Add(min(held, horizon))
	}
	f := r.flows[key]
	if f == nil {
		return m.now
	}
	first, _ := r.cost(p)
	// The search keeps the record as of the latest time that was too early, and goes on from there.
	early := f.meter
	fits := func(wait int) bool {
		probe := clone(early)
		used := probe.advance(f.limit, instant(m.now).add(whole(wait)))
		if used.isZero() || used.add(first).cmp(f.limit.allowance) <= 0 {
			return true
		}
		early = probe
		return false
	}
	from, to := 0, 0
	for to < int(horizon) && !fits(to) {
		from, to = to, min(4*to+1, int(horizon))
	}
	return m.now.Add(time.Duration(from + sort.Search(to-from, func(i int) bool { return fits(from + i) })))
}

func clone(m meter) meter {
	switch m := m.(type) {
	case *bucket:
		return new(*m)
	case *fixedWindow:
		return new(*m)
	case *weightedWindow:
		return new(*m)
	}
	w := *m.(*slottedWindow)
	w.slots = slices.Clone(w.slots)
	return &w
}
