package engine

import "github.com/weir/weir/internal/core/table"

// admissionOffsetNanos is added to the times of new-flows, so that zero is long ago.
// bpf/table/admission.h is the twin of this file, and explains the method.
const admissionOffsetNanos = 1 << 62

// needsAdmission reports whether the flow is not on record under a rule with new-flows.
func (v *visit) needsAdmission() bool {
	return v.Rule.Admission.IntervalNanos != 0 && v.entry == nil && !v.isNamed
}

// nextAdmission returns the state of new-flows after one more flow, and whether that one may enter.
func (v *visit) nextAdmission(nowNanos uint64) (untilNanos uint64, may bool) {
	nowNanos += admissionOffsetNanos
	untilNanos = max(*v.flows.Keyed.Admission(), nowNanos-v.Rule.Admission.DepthNanos) + v.Rule.Admission.IntervalNanos
	return untilNanos, untilNanos <= nowNanos
}

// lowestRanked returns the way that new-flows gives up first, or zero if it leaves the choice open.
func (v *visit) lowestRanked(nowNanos uint64) (lowest int) {
	lowestRank := uint64(table.Unranked)
	for way := 1; way <= table.Ways; way++ {
		if rank := v.way(way).Rank(v.Rule.EntryShift, nowNanos); rank < lowestRank {
			lowest, lowestRank = way, rank
		}
	}
	return lowest
}

// isOnRecord reports whether forgetting the flow at a way can change a verdict that matters: it is
// not clean or, under new-flows, it came back.
func (v *visit) isOnRecord(way int, nowNanos uint64) bool {
	entry := v.way(way)
	return entry.KeptUntil(v.Rule.EntryShift) > nowNanos || v.Rule.Admission.IntervalNanos != 0 && entry.CameBack()
}
