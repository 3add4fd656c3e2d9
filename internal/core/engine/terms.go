package engine

import (
	"math"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
)

// findTerms sets the visit's kind and limit, and moves it to its account if it has one.
// Searching the overrides is slow, so the flow's entry remembers the result until the policy
// changes or the override ends. bpf/terms.h is the twin of this file.
func (e *Engine) findTerms(v *visit) {
	if !v.Rule.HasOverrides || e.recallTerms(v) {
		return
	}
	member, isOwn := e.searchOverrides(v)
	if member.Account == 0 {
		return
	}
	account := v.flows.Accounts.Entry(int(member.Account - 1))
	if isOwn && v.entry != nil {
		v.entry.MoveTo(account, v.Rule.EntryShift, e.nowNanos)
	}
	e.rememberMember(v, member)
	v.entry, v.inAccount = account, true
}

func (e *Engine) recallTerms(v *visit) bool {
	if v.entry == nil || v.entry.Terms()&^table.Member != e.program.Epoch {
		return false
	}
	entry, kind := v.entry, compile.Limiting
	if entry.Terms()&table.Member != 0 {
		member := entry.Membership()
		if e.nowNanos >= member.UntilNanos {
			return false
		}
		entry, kind = v.flows.Accounts.Entry(int(member.Account-1)), compile.Kind(member.Kind)
	}
	if kind == compile.Limiting && e.nowNanos >= e.program.Limits[entry.LimitID()].UntilNanos {
		return false
	}
	v.inAccount = v.inAccount || entry != v.entry
	v.entry, v.kind, v.limitID = entry, kind, entry.LimitID()
	return true
}

// searchOverrides tries the rule's shapes, longest first. It returns the flow's account, if it has
// one, and whether that is its own and not a group's.
func (e *Engine) searchOverrides(v *visit) (member table.Membership, isOwn bool) {
	member = table.Membership{Kind: uint8(compile.Limiting), UntilNanos: math.MaxInt64}
	family := v.key.Kind - 1
	for i := range v.Rule.Shapes[family] {
		shape := v.Rule.FirstShape[family] + i
		key := compile.OverrideKey{Words: v.key.Under(&e.program.Shapes[shape]).Words, Shape: uint64(shape)}
		index, found := e.program.Index[key]
		if !found {
			continue
		}
		terms := &e.program.Terms[index]
		if terms.Account != 0 {
			member.Account, isOwn = terms.Account, true
		}
		treatment, untilNanos := &terms.Temporary, terms.UntilNanos
		if e.nowNanos >= untilNanos {
			v.endedAtNanos = max(v.endedAtNanos, untilNanos)
			treatment, untilNanos = &terms.Lasting, math.MaxInt64
		}
		if treatment.Kind == compile.Absent {
			continue
		}
		v.kind, v.limitID, v.isNamed = treatment.Kind, treatment.LimitID, true
		member.Kind, member.UntilNanos = uint8(v.kind), untilNanos
		// A member that is blocked or exempt for a time is still counted with its group.
		group := treatment.Group
		if group == 0 && v.kind != compile.Limiting {
			group = terms.Lasting.Group
		}
		if group != 0 {
			member.Account, isOwn = group, false
		}
		break
	}
	return member, isOwn
}

// rememberMember points the flow's entry at its account, unless that would cost a record.
func (e *Engine) rememberMember(v *visit, member table.Membership) {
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
		v.entry.PackMember(member)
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
