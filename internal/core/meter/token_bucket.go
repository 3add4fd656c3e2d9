package meter

import "github.com/weir/weir/policer"

// askTokenBucket admits a packet if there are as many tokens as it costs or, with delay,
// if they will have accrued within max-delay.
func (m *Meter) askTokenBucket(nowNanos, units uint64) (waitNanos uint64, admitted bool) {
	needed, depth := m.Limit.Add(m.backlog(nowNanos), m.Limit.TimeFor(units)), m.longestBacklog()
	if !depth.Less(needed) {
		return 0, true
	}
	if m.Rule.Action != policer.ActionDelay {
		return 0, false
	}
	waitNanos = needed.Nanos - depth.Nanos
	if needed.Remainder > depth.Remainder {
		waitNanos++
	}
	return waitNanos, waitNanos <= m.Rule.MaxDelayNanos
}
