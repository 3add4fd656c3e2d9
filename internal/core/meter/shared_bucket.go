package meter

import "github.com/weir/weir/internal/core/compile"

// Under a full total, a packet costs its flow's token bucket more time than it does at the flow's
// own rate. So the bucket holds the flow to its share, and needs no more state for that.

// Affords reports whether the bucket holds this much time, or is full. A flow that paid only after
// sending would feel a new price one packet late, and the price of many slow flows would swing.
func (m *Meter) Affords(nowNanos, costNanos uint64) bool {
	depthNanos := m.Limit.Depth.Nanos
	return m.backlog(nowNanos).Ceil() <= depthNanos-min(costNanos, depthNanos)
}

// AffordsAsDebt allows for a further burst. The cost is the whole packet's: at a high price an
// aggregate would else stall its flow for seconds.
func (m *Meter) AffordsAsDebt(nowNanos, costNanos uint64) bool {
	return costNanos == 0 || m.backlog(nowNanos).Ceil()+costNanos <= 2*m.Limit.Depth.Nanos
}

// ChargeTime takes this much time from the bucket. What does not fit is debt.
func (m *Meter) ChargeTime(nowNanos, costNanos uint64) {
	m.setBacklog(nowNanos, m.Limit.Add(m.backlog(nowNanos), compile.Span{Nanos: costNanos}))
}
