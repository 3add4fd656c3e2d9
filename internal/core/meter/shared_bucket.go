package meter

import "github.com/weir/weir/internal/core/compile"

// Under a full total, a packet costs its flow's token bucket more time than it does at the flow's
// own rate. So the bucket holds the flow to its share, and needs no more state for that.

// Affords reports whether the bucket holds this much time, or is full. A flow that paid only after
// sending would feel a new price one packet late, and the price of many slow flows would swing.
func (m *Meter) Affords(nowNanos, costNanos uint64) bool {
	depthNanos := m.Limit.Depth.Nanos
	roomNanos := depthNanos - min(costNanos, depthNanos)
	if m.MayOwe {
		roomNanos += depthNanos
	}
	return m.backlog(nowNanos).Ceil() <= roomNanos
}

// ChargeTime takes this much time from the bucket. What does not fit is debt.
func (m *Meter) ChargeTime(nowNanos, costNanos uint64) {
	m.setBacklog(nowNanos, m.Limit.Add(m.backlog(nowNanos), compile.Span{Nanos: costNanos}))
}
