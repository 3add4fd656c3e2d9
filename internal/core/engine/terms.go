package engine

import (
	"math"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
)

// findTerms sets the visit's kind and limit, and moves it to its group's account if it has one.
// Searching the overrides is slow, so the flow's entry remembers the result until the policy
// changes or the override ends. bpf/terms.h is the twin of this file.
func (e *Engine) findTerms(v *visit) {
	if !v.Rule.HasOverrides || e.recallTerms(v) {
		return
	}
	group, untilNanos := e.searchOverrides(v)
	if group != 0 {
		e.rememberMember(v, group, untilNanos)
		v.entry, v.inAccount = v.flows.Accounts.Entry(int(group-1)), true
	}
}

func (e *Engine) recallTerms(v *visit) bool {
	switch {
	case v.entry == nil:
	case v.entry.Terms() == e.program.Epoch:
		if id := v.entry.LimitID(); e.nowNanos < e.program.Limits[id].UntilNanos {
			v.limitID = id
			return true
		}
	case v.entry.Terms() == e.program.Epoch|table.Member:
		if group, untilNanos := v.entry.Membership(); e.nowNanos < untilNanos {
			v.entry, v.inAccount = v.flows.Accounts.Entry(int(group-1)), true
			v.limitID = v.entry.LimitID()
			return true
		}
	}
	return false
}

// searchOverrides tries the rule's shapes, longest first. It returns the number of the flow's
// group, or zero, and when the flow leaves it.
func (e *Engine) searchOverrides(v *visit) (group uint32, untilNanos uint64) {
	family := v.key.Kind - 1
	for i := range v.Rule.Shapes[family] {
		shape := v.Rule.FirstShape[family] + i
		key := compile.OverrideKey{Words: v.key.Under(&e.program.Shapes[shape]).Words, Shape: uint64(shape)}
		index, found := e.program.Index[key]
		if !found {
			continue
		}
		override := &e.program.Entries[index]
		treatment, untilNanos := &override.Temporary, override.UntilNanos
		if e.nowNanos >= untilNanos {
			v.endedAtNanos = max(v.endedAtNanos, untilNanos)
			treatment, untilNanos = &override.Lasting, math.MaxInt64
		}
		if treatment.Kind != compile.Absent {
			v.kind, v.limitID, v.isNamed = treatment.Kind, treatment.LimitID, true
			return treatment.Group, untilNanos
		}
	}
	return 0, 0
}

// rememberMember points the flow's entry at its group's account, unless that would cost a record.
func (e *Engine) rememberMember(v *visit, group uint32, untilNanos uint64) {
	if v.entry == nil {
		if v.freeWay() == 0 && e.nowNanos < v.header().BusyUntilNanos {
			return
		}
		way := v.newWay(e.nowNanos)
		if v.isOnRecord(way, e.nowNanos) {
			return
		}
		v.fill(way, e.program.Epoch, 0)
	}
	if v.entry.CleanAtNanos <= e.nowNanos {
		v.entry.SetTerms(e.program.Epoch | table.Member)
		v.entry.PackMember(group, untilNanos)
		// It has no record, but should not look idle at once.
		v.entry.CleanAtNanos = e.nowNanos
	}
}

// retune moves a flow to the limit that now applies to it.
func (e *Engine) retune(v *visit) {
	if v.entry.Terms()&table.Member != 0 {
		v.entry.CleanAtNanos = 0
	}
	if old := v.entry.LimitID(); old != v.limitID && !v.Clean(e.nowNanos) {
		if from := &e.program.Limits[old]; !from.SameAs(v.Limit) && !v.wasPenalized(v.entry) {
			v.Convert(from, max(e.changedAtNanos, v.endedAtNanos))
		}
		if !v.inAccount {
			v.header().BusyUntilNanos = 0
		}
	}
	v.entry.SetTerms(e.program.Epoch)
	v.entry.Pack(v.entry.Remainder(), v.limitID)
}
