package userspace

import (
	"math/bits"

	"github.com/weir/weir/internal/table"
)

// weightedWindowAt returns the window at a time, and how much of it has elapsed. A window that
// closes takes at most one allowance with it, and leaves the rest to the next as debt.
func (m *meter) weightedWindowAt(nowNanos uint64) (w table.Window, elapsedNanos uint64) {
	if m.clean(nowNanos) {
		return table.Window{StartNanos: nowNanos}, 0
	}
	w = *m.window
	windows, elapsedNanos := m.windowsSince(w.StartNanos, nowNanos)
	if windows > 0 {
		owed := m.unpaid(w.Current, windows-1)
		w.StartNanos += windows * m.rule.WindowNanos
		w.Previous = min(owed, m.limit.Allowance)
		w.Current = owed - w.Previous
	}
	return w, elapsedNanos
}

func (m *meter) setWeightedWindow(w table.Window) {
	*m.window = w
	m.record.CleanAtNanos = w.StartNanos + (m.windowsToPay(w.Current)+1)*m.rule.WindowNanos
}

// askWeightedWindow compares previous × (window − elapsed) with room × window, in 128 bits.
func (m *meter) askWeightedWindow(nowNanos, units uint64) bool {
	w, elapsedNanos := m.weightedWindowAt(nowNanos)
	if w.Current+units > m.limit.Allowance {
		return false
	}
	weightHigh, weightLow := bits.Mul64(w.Previous, m.rule.WindowNanos-elapsedNanos)
	roomHigh, roomLow := bits.Mul64(m.limit.Allowance-w.Current-units, m.rule.WindowNanos)
	return weightHigh < roomHigh || weightHigh == roomHigh && weightLow <= roomLow
}

func (m *meter) chargeWeightedWindow(nowNanos, units uint64) {
	w, _ := m.weightedWindowAt(nowNanos)
	w.Current += units
	m.setWeightedWindow(w)
}

func (m *meter) convertWeightedWindow(old *meter, changedAtNanos uint64) {
	w, _ := old.weightedWindowAt(changedAtNanos)
	w.Current, w.Previous = min(w.Current, m.limit.Allowance), min(w.Previous, m.limit.Allowance)
	m.setWeightedWindow(w)
}
