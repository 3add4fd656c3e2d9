package engine

import (
	"cmp"

	"github.com/weir/weir/internal/core/connections"
	"github.com/weir/weir/internal/packet"
)

// fitConnection finds the packet's connection, if its flow is busy, and says how it stands to its limit.
func (v *visit) fitConnection(p *packet.Info, nowNanos uint64) connections.Fit {
	v.connection = connections.Connection{}
	spentNanos, depthNanos := max(v.Record.CleanAtNanos, nowNanos)-nowNanos, v.Limit.Depth.Nanos
	if !connections.IsBusy(spentNanos, depthNanos) {
		return connections.Within
	}
	costNanos := v.Limit.TimeFor(v.units).Nanos
	if v.Rule.Pools > 0 {
		costNanos = cmp.Or(v.quote.Cost(v.Limit, v.units), costNanos)
	}
	v.connection = connections.Find(v.entry, p, v.units, v.Rule.InBytes)
	return v.connection.Fit(v.entry, p.Proto, connections.RoomIn(spentNanos+costNanos, depthNanos))
}

// answerFairly answers under fair-connections. There ecn runs into no debt, which the light connections would pay for.
func (v *visit) answerFairly(p *packet.Info, nowNanos uint64, admitted bool) answer {
	if !admitted {
		return excessAnswer(v.Rule)
	}
	switch fit := v.fitConnection(p, nowNanos); {
	case fit == connections.Near && mayMarkECN(v.Rule, p.TOS):
		return ecn
	case fit != connections.Beyond:
		return conform
	}
	v.byTotal = v.Rule.Pools > 0 && v.quote.Cost(v.Limit, v.firstUnits) != 0
	return excessAnswer(v.Rule)
}
