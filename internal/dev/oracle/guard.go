package oracle

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A gate is the state of new-flows. It lasts as long as its rule's flows do.
type gate struct {
	// known holds the flows that have entered. Neither rest nor a reset removes one.
	known map[policer.Flow]bool
	// named holds the flows that have an account of their own, and so need not enter.
	named map[policer.Flow]bool
	// saved is the time that had been earned and not spent when the last flow entered, at last.
	saved number
	last  time.Time
}

func newGate() *gate { return &gate{known: map[policer.Flow]bool{}, named: map[policer.Flow]bool{}} }

// KnowFlowsOf puts on record the flows that another model's rules of the same names have on record.
func (m *Model) KnowFlowsOf(earlier *Model) {
	for _, r := range m.rules {
		if i := slices.IndexFunc(earlier.rules, func(e *rule) bool { return e.Name == r.Name }); i >= 0 {
			r.takeKnown(earlier.rules[i])
		}
	}
}

// noteNamed notes the flows that overrides give an account of their own, which they keep.
func (r *rule) noteNamed() {
	for _, o := range r.Overrides {
		for _, f := range o.Flows {
			r.gate.named[f] = r.gate.named[f] || o.Group == ""
		}
	}
}

// noteMember puts on record a flow that is counted with a group or in its own account, unless its packet is spared a block.
func (r *rule) noteMember(key policer.Flow, now time.Time, isProtected bool) {
	if isProtected {
		if o, _, _ := r.override(key, now, false); o.Block {
			return
		}
	}
	rows := r.rows(now, func(f policer.Flow) bool { return covers(f, key) })
	rows = slices.DeleteFunc(rows, func(o row) bool { return o.Covers })
	// A member that is blocked or exempt for a time is still counted with its group.
	if len(rows) > 1 && rows[0].Group == "" && (rows[0].Block || rows[0].Exempt) && rows[1].flow == rows[0].flow {
		rows = rows[1:]
	}
	if r.gate.named[key] || len(rows) > 0 && rows[0].Group != "" {
		r.gate.known[key] = true
	}
	// A member's entry is given over to its group once it has nothing on record, and its tag goes with that.
	f := r.flows[key]
	isClean := f == nil || clone(f.meter).advance(f.limit, instant(now)).isZero()
	if !r.gate.named[key] && len(rows) > 0 && rows[0].Group != "" && isClean && !now.Before(r.heldUntil[key]) {
		delete(r.tags, key)
	}
}

// ask returns what lets one more flow in at the rate, or nil if none may enter now.
func (g *gate) ask(rate policer.Rate, now time.Time) (enter func()) {
	l := limitOf(policer.Rule{Limit: policer.Limit{Rate: rate}}, policer.Override{})
	// The manual says that each flow's share of time is rounded up to a nanosecond.
	price := whole(1).div(l.perNano).ceil()
	saved := price.mul(l.allowance)
	if !g.last.IsZero() {
		saved = saved.atMost(g.saved.add(instant(now).sub(instant(g.last))))
	}
	if saved.cmp(price) < 0 {
		return nil
	}
	return func() { g.saved, g.last = saved.sub(price), now }
}

// strike counts an excess packet of a flow that is not at rest, and may begin its penalty.
func (r *rule) strike(key policer.Flow, now time.Time) {
	f := r.flows[key]
	if r.Penalty == 0 || f.isImmune {
		return
	}
	if f.strikes++; f.strikes >= cmp.Or(r.PenaltyAfter, 1) {
		f.strikes, r.heldUntil[key] = 0, now.Add(r.Penalty)
		r.stats.Penalties++
	}
}

// inherit takes over what a change keeps of the flows of the rule's namesake.
func (r *rule) inherit(old *rule) {
	is, was := r.shape(), old.shape()
	if is == was {
		r.flows, r.past, r.gate.named = old.flows, old.past, old.gate.named
		r.gate.saved, r.gate.last = old.gate.saved, old.gate.last
		maps.DeleteFunc(r.flows, func(f policer.Flow, _ *flow) bool { return r.growth(old, f) != 0 })
		r.tags = old.tags
		if r.FairConnections {
			r.connections = old.connections
		}
		maps.DeleteFunc(r.tags, func(f policer.Flow, _ tag) bool { return r.growth(old, f) != 0 })
		maps.DeleteFunc(r.gate.named, func(f policer.Flow, _ bool) bool { return r.growth(old, f) != 0 })
	}
	if is == was || is.per == was.per && (r.NewFlows != policer.Rate{} || r.Penalty != 0) {
		r.takeKnown(old)
		for f, end := range old.heldUntil {
			if r.growth(old, f) <= 0 {
				r.heldUntil[r.cut(f)] = latest(r.heldUntil[r.cut(f)], end)
			}
		}
	}
	if r.Penalty != 0 {
		return
	}
	clear(r.heldUntil)
	for _, f := range r.flows {
		f.strikes, f.isImmune = 0, false
	}
}

// forgetGroups ends the record and the penalty of each group that has neither a member nor an override of its own.
func (r *rule) forgetGroups() {
	isGone := func(f policer.Flow) bool {
		names := func(o policer.Override) bool { return o.Group == f.Group || slices.Contains(o.Flows, f) }
		return f.Group != "" && !slices.ContainsFunc(r.Overrides, names)
	}
	maps.DeleteFunc(r.flows, func(f policer.Flow, _ *flow) bool { return isGone(f) })
	maps.DeleteFunc(r.tags, func(f policer.Flow, _ tag) bool { return isGone(f) })
	maps.DeleteFunc(r.heldUntil, func(f policer.Flow, _ time.Time) bool { return isGone(f) })
}

// takeKnown puts the old rule's flows on record, but for a family whose prefix has grown longer.
func (r *rule) takeKnown(old *rule) {
	for f := range old.gate.known {
		if r.growth(old, f) <= 0 {
			r.gate.known[r.cut(f)] = true
		}
	}
}

// growth returns by how many bits the prefix of the flow's family is longer than under the old rule.
func (r *rule) growth(old *rule, f policer.Flow) int {
	address := cmp.Or(f.Src, f.Dst).Addr()
	if !address.IsValid() {
		return 0
	}
	return masked(address, r.Rule).Bits() - masked(address, old.Rule).Bits()
}

// cut returns the flow with the rule's prefix lengths.
func (r *rule) cut(f policer.Flow) policer.Flow {
	if f.Src.IsValid() {
		f.Src = masked(f.Src.Addr(), r.Rule)
	}
	if f.Dst.IsValid() {
		f.Dst = masked(f.Dst.Addr(), r.Rule)
	}
	return f
}
