package meter

import (
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/policer"
)

// Both buckets keep only the moment at which they will be at rest: full of tokens, or drained.
// That moment is exact, so no remainder of a refill is ever lost.

// backlog returns how long the bucket is from rest.
func (m *Meter) backlog(nowNanos uint64) compile.Span {
	restAtNanos, remainder := m.Record.CleanAtNanos, m.Record.Remainder()
	if restAtNanos <= nowNanos && m.Rule.StartEmpty {
		restAtNanos, remainder = m.Rule.BornNanos+m.Limit.Depth.Ceil(), m.Limit.Depth.Remainder
	}
	if restAtNanos <= nowNanos {
		return compile.Span{}
	}
	return compile.Span{Nanos: restAtNanos - nowNanos - min(remainder, 1), Remainder: remainder}
}

// longestBacklog returns the ceiling, as a backlog.
func (m *Meter) longestBacklog() compile.Span {
	if m.MayOwe {
		return m.Limit.Add(m.Limit.Depth, m.Limit.Depth)
	}
	return m.Limit.Depth
}

func (m *Meter) setBacklog(nowNanos uint64, backlog compile.Span) {
	m.Record.CleanAtNanos = nowNanos + backlog.Ceil()
	m.Record.Pack(backlog.Remainder, m.Record.LimitID())
}

func (m *Meter) chargeBucket(nowNanos, units uint64) {
	m.setBacklog(nowNanos, m.Limit.Add(m.backlog(nowNanos), m.Limit.TimeFor(units)))
}

// convertBucket keeps the tokens that the flow had, with the part of one that it had earned, so
// that a change neither grants nor takes any. A queue keeps its level instead: more room must not
// delay the next packet. Only ecn keeps debt, up to the new burst.
// The part is rounded against the flow, by less than a nanosecond's worth.
func (m *Meter) convertBucket(old *Meter, changedAtNanos uint64) {
	used, part := old.Limit.UnitsIn(old.backlog(changedAtNanos))
	burst, oldBurst := m.Limit.Allowance, old.Limit.Allowance
	if m.Rule.Algorithm == compile.LeakyBucket && m.Rule.Action == policer.ActionDelay {
		oldBurst = burst
	}
	var debt uint64
	if m.Rule.Action == policer.ActionECN {
		debt = burst
	}
	switch {
	case used >= oldBurst+debt:
		used, part = burst+debt, 0
	case oldBurst > used+burst:
		used, part = 0, 0
	default:
		used = used + burst - oldBurst
	}
	m.setBacklog(changedAtNanos, m.Limit.TimeForPart(used, part, old.Limit.Nanos))
}
