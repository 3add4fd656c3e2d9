package userspace

import "github.com/weir/weir/policer"

// askLeakyBucket admits a packet that fits under the burst. With delay it leaves when the level
// ahead of it has drained.
func (m *meter) askLeakyBucket(nowNanos, units uint64) (waitNanos uint64, admitted bool) {
	level := m.backlog(nowNanos)
	if m.limit.Depth.Less(m.limit.Add(level, m.limit.TimeFor(units))) {
		return 0, false
	}
	if m.rule.Action == policer.ActionDelay {
		waitNanos = level.Ceil()
	}
	return waitNanos, true
}
