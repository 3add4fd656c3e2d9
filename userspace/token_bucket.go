package userspace

import "github.com/weir/weir/policer"

// askTokenBucket admits a packet if there are as many tokens as it costs or, with delay,
// if they will have accrued within max-delay.
func (m *meter) askTokenBucket(nowNanos, units uint64) (waitNanos uint64, admitted bool) {
	needed, depth := m.limit.Add(m.backlog(nowNanos), m.limit.TimeFor(units)), m.limit.Depth
	if !depth.Less(needed) {
		return 0, true
	}
	if m.rule.Action != policer.ActionDelay {
		return 0, false
	}
	waitNanos = needed.Nanos - depth.Nanos
	if needed.Remainder > depth.Remainder {
		waitNanos++
	}
	return waitNanos, waitNanos <= m.rule.MaxDelayNanos
}
