package oracle

import (
	"maps"
	"slices"

	"github.com/weir/weir/policer"
)

// A Standing is what a flow is getting under a rule, as of the latest packet.
type Standing struct {
	// Override is the one that holds, or zero.
	Override policer.Override
	// Allowance is the most that the flow may send at once, and Left what it has not used of that.
	// Both are zero for a flow that is blocked or exempt.
	Allowance, Left uint64
	Penalized       bool
}

// Standing is that of a packet with the first addresses of the flow. It changes nothing.
func (m *Model) Standing(ruleIndex int, key policer.Flow) Standing {
	r := *m.rules[ruleIndex]
	isProtected := isIn(r.protect, key.Src.Addr()) || isIn(r.protect, key.Dst.Addr())
	o, history, ended := r.override(key, m.now, isProtected)
	if o.Block || o.Exempt {
		return Standing{Override: o}
	}
	if o.Group != "" {
		key = policer.Flow{Group: o.Group}
	}
	l := limitOf(r.Rule, o)
	s := Standing{Override: o, Allowance: l.allowance.r.Num().Uint64()}
	record := r.flows[key]
	r.flows = map[policer.Flow]*flow{}
	s.Penalized = !isProtected && m.now.Before(r.heldUntil[key])
	if record != nil {
		r.flows[key] = new(*record)
		r.flows[key].meter = clone(record.meter)
	}
	used := r.flow(key, history, m.now, ended).advance(l, instant(m.now))
	left := l.allowance.sub(used).atLeast(number{}).floor()
	s.Left = left.r.Num().Uint64()
	return s
}

// Flows returns the rule's flows and groups that have a record or a penalty, in no order.
func (m *Model) Flows(ruleIndex int) []policer.Flow {
	r := m.rules[ruleIndex]
	all := slices.Collect(maps.Keys(r.flows))
	for key := range r.heldUntil {
		if r.flows[key] == nil {
			all = append(all, key)
		}
	}
	return all
}

// ChangeLosingLeases is Change at its worst in the kernel. There a total that gets other figures
// loses what the CPUs had leased ahead, which is at most a 64th of its burst.
func (m *Model) ChangeLosingLeases(p *policer.Policy) {
	before := map[string][]*total{}
	for _, r := range m.rules {
		before[r.Name] = r.totals
	}
	m.Change(p)
	for _, r := range m.rules {
		for _, t := range r.totals {
			was := totalNamed(before[r.Name], t.stats.Name)
			if was != nil && !was.limit.equal(t.limit) && !t.level.isZero() {
				t.level = t.level.add(t.limit.allowance.div(whole(64))).atMost(t.limit.allowance)
			}
		}
	}
}
