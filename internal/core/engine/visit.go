package engine

import (
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/meter"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A visit is one rule's dealings with one packet.
type visit struct {
	meter.Meter
	index int
	flows *table.Flows
	// slot is nil while the flow has none.
	slot  *table.Slot
	key   table.Key
	place place
	// shared says that the slot is a group's or that of per: all.
	shared bool
	choice
	firstUnits, units uint64
	answer            answer
	waitNanos         uint64
}

func (v *visit) wantsCharge() bool { return v.answer <= wait && v.Kind == compile.Limiting }

// look finds the packet's flow and limit under a rule, and the rule's answer. It charges nothing.
func (e *Engine) look(v *visit, index int, p *packet.Info) {
	rule := &e.program.Rules[index]
	v.index, v.Rule, v.flows, v.slot, v.answer = index, rule, e.flows[index], nil, conform
	if v.Kind = rule.Kind; v.Kind == compile.Limiting {
		e.locate(v, p)
	}
	if v.Kind != compile.Limiting {
		if v.Kind == compile.Blocking {
			v.answer = drop
		}
		return
	}
	v.Limit = &e.program.Limits[v.LimitID]
	v.Bind(v.slot)
	if v.slot != nil && (v.slot.Stamp() != v.stamp || v.slot.LimitID() != v.LimitID) {
		e.retune(v)
	}

	v.firstUnits, v.units = 1, uint64(p.Segments)
	if rule.InBytes {
		overhead := uint64(rule.OverheadBytes)
		v.firstUnits = uint64(p.FirstBytes) + overhead
		v.units = min(uint64(p.Bytes)+v.units*overhead, compile.MaxChargeBytes)
	}
	var admitted bool
	if v.waitNanos, admitted = v.Ask(e.nowNanos, v.firstUnits); !admitted {
		v.answer = excessAnswer(rule, p.TOS)
	} else if v.waitNanos > 0 {
		v.answer = wait
	}
}

// locate finds the flow's slot, if it has one, and how the flow is to be treated.
func (e *Engine) locate(v *visit, p *packet.Info) {
	v.choice = choice{stamp: e.program.Stamp(false)}
	v.Kind, v.LimitID = compile.Limiting, v.Rule.LimitID
	if v.shared = v.Rule.Key.Fields == policer.PerAll; v.shared {
		v.slot = v.flows.Shared.Slot(0)
		return
	}
	v.Rule.Key.Make(&v.key, p)
	v.place = placeOf(&v.key, v.Rule, &e.program.Seed)
	v.slot = v.find()
	switch {
	case v.slot != nil && v.slot.Stamp() == v.stamp:
		v.LimitID = v.slot.LimitID()
	case v.Rule.HasOverrides:
		e.chooseOverride(v)
		if v.shared = v.Group != 0; v.shared {
			v.slot, v.stamp = v.flows.Shared.Slot(int(v.Group-1)), e.program.Stamp(false)
		}
	}
}

// retune moves a flow to the limit that now applies to it.
func (e *Engine) retune(v *visit) {
	if old := v.slot.LimitID(); old != v.LimitID && !v.Clean(e.nowNanos) {
		v.Convert(&e.program.Limits[old], max(e.changedAtNanos, v.endedAtNanos))
		if !v.shared {
			v.header().BusyUntilNanos = 0
		}
	}
	v.slot.Label = v.stamp | uint32(v.slot.Kind())
	v.slot.Pack(v.slot.Remainder(), v.LimitID)
}

func (e *Engine) charge(v *visit) {
	if v.slot == nil {
		if v.insert(e.nowNanos) {
			e.counters[v.Rule.Counter].Evicted++
		}
		v.Bind(v.slot)
	}
	if v.slot.CleanAtNanos+v.Limit.Depth.Nanos <= e.nowNanos {
		v.slot.Offered = 0
	}
	v.Charge(e.nowNanos, v.units)
}
