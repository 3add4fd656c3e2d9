package meter

import "github.com/weir/weir/policer"

// askLeakyBucket admits a packet that fits under the burst. With delay it leaves when the level
// ahead of it has drained.
func (m *Meter) askLeakyBucket(nowNanos, units uint64) (waitNanos uint64, admitted bool) {
	level := m.backlog(nowNanos)
	if m.longestBacklog().Less(m.Limit.Add(level, m.Limit.TimeFor(units))) {
		return 0, false
	}
	if m.Rule.Action == policer.ActionDelay {
		waitNanos = level.Ceil()
	}
	return waitNanos, true
}
