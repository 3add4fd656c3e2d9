package userspace

import (
	"github.com/weir/weir/internal/compile"
	"github.com/weir/weir/internal/table"
)

// A meter applies a rule's algorithm to one flow's state. Amounts are in the rate's units.
// Only windows use window, and only slotted ones ring.
type meter struct {
	rule   *compile.Rule
	limit  *compile.Limit
	record *table.Record
	window *table.Window
	ring   *table.Ring
}

// noRecord stands for a flow without a slot. It is only read.
var noRecord table.Record

// bind points the meter at a slot, which may be nil.
func (m *meter) bind(slot *table.Slot) {
	if slot == nil {
		m.record = &noRecord
		return
	}
	m.record = &slot.Record
	if m.rule.Algorithm >= compile.FixedWindow {
		m.window = &slot.Tail().Window
	}
	if m.rule.Algorithm == compile.SlottedWindow {
		m.ring = slot.Ring()
	}
}

// clean reports whether the flow has nothing on record, and so is the same as a new one.
func (m *meter) clean(nowNanos uint64) bool { return m.record.CleanAtNanos <= nowNanos }

// ask reports whether so many units may go, and after what wait. It changes nothing.
func (m *meter) ask(nowNanos, units uint64) (waitNanos uint64, admitted bool) {
	switch m.rule.Algorithm {
	case compile.TokenBucket:
		return m.askTokenBucket(nowNanos, units)
	case compile.LeakyBucket:
		return m.askLeakyBucket(nowNanos, units)
	case compile.FixedWindow:
		return 0, m.askFixedWindow(nowNanos, units)
	case compile.WeightedWindow:
		return 0, m.askWeightedWindow(nowNanos, units)
	default:
		return 0, m.askSlottedWindow(nowNanos, units)
	}
}

// charge records so many units, whether or not they fit. What does not fit is debt.
func (m *meter) charge(nowNanos, units uint64) {
	switch m.rule.Algorithm {
	case compile.TokenBucket, compile.LeakyBucket:
		m.chargeBucket(nowNanos, units)
	case compile.FixedWindow:
		m.chargeFixedWindow(nowNanos, units)
	case compile.WeightedWindow:
		m.chargeWeightedWindow(nowNanos, units)
	default:
		m.chargeSlottedWindow(nowNanos, units)
	}
}

// convert restates a record that is not clean from the old limit to the meter's, as of the change.
func (m *meter) convert(old *compile.Limit, changedAtNanos uint64) {
	before := *m
	before.limit = old
	switch m.rule.Algorithm {
	case compile.TokenBucket, compile.LeakyBucket:
		m.convertBucket(&before, changedAtNanos)
	case compile.FixedWindow:
		m.convertFixedWindow(&before, changedAtNanos)
	case compile.WeightedWindow:
		m.convertWeightedWindow(&before, changedAtNanos)
	default:
		m.convertSlottedWindow(&before, changedAtNanos)
	}
}

// windowsSince returns how many whole windows have passed since start, and the time into the next.
func (m *meter) windowsSince(startNanos, nowNanos uint64) (windows, elapsedNanos uint64) {
	elapsedNanos = nowNanos - min(startNanos, nowNanos)
	if elapsedNanos < m.rule.WindowNanos {
		return 0, elapsedNanos
	}
	return elapsedNanos / m.rule.WindowNanos, elapsedNanos % m.rule.WindowNanos
}

// windowsToPay returns how many windows so many units fill, the last one in part.
func (m *meter) windowsToPay(units uint64) uint64 {
	if units <= m.limit.Allowance {
		return min(units, 1)
	}
	return (units-1)/m.limit.Allowance + 1
}

// unpaid returns what is left of so many units after each of some windows has paid an allowance.
func (m *meter) unpaid(units, windows uint64) uint64 {
	return units - min(units, windows*m.limit.Allowance)
}
