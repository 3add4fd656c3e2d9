package userspace

import (
	"github.com/weir/weir/internal/compile"
	"github.com/weir/weir/policer"
)

// Both buckets keep only the moment at which they will be at rest: full of tokens, or drained.
// That moment is exact, so no remainder of a refill is ever lost.

// backlog returns how long the bucket is from rest.
func (m *meter) backlog(nowNanos uint64) compile.Span {
	restAtNanos, remainder := m.record.CleanAtNanos, m.record.Remainder()
	if restAtNanos <= nowNanos && m.rule.StartEmpty {
		restAtNanos, remainder = m.rule.BornNanos+m.limit.Depth.Ceil(), m.limit.Depth.Remainder
	}
	if restAtNanos <= nowNanos {
		return compile.Span{}
	}
	return compile.Span{Nanos: restAtNanos - nowNanos - min(remainder, 1), Remainder: remainder}
}

func (m *meter) setBacklog(nowNanos uint64, backlog compile.Span) {
	m.record.CleanAtNanos = nowNanos + backlog.Ceil()
	m.record.Pack(backlog.Remainder, m.record.LimitID())
}

func (m *meter) chargeBucket(nowNanos, units uint64) {
	m.setBacklog(nowNanos, m.limit.Add(m.backlog(nowNanos), m.limit.TimeFor(units)))
}

// convertBucket keeps the whole tokens that the flow had, so that a change grants none.
// A queue keeps its level instead: more room must not delay the next packet.
func (m *meter) convertBucket(old *meter, changedAtNanos uint64) {
	used, burst := old.limit.UnitsIn(old.backlog(changedAtNanos)), m.limit.Allowance
	if m.rule.Algorithm == compile.LeakyBucket && m.rule.Action == policer.ActionDelay {
		used = min(used, burst)
	} else {
		tokens := old.limit.Allowance - min(used, old.limit.Allowance)
		used = burst - min(tokens, burst)
	}
	m.setBacklog(changedAtNanos, m.limit.TimeFor(used))
}
