package meter

import (
	"math/bits"

	"github.com/weir/weir/internal/core/table"
)

// weightedWindowAt returns the window at a time, and how much of it has elapsed. A window that
// closes takes what it pays for with it, and leaves the rest to the next as debt.
func (m *Meter) weightedWindowAt(nowNanos uint64) (w table.Window, elapsedNanos uint64) {
	if m.Clean(nowNanos) {
		return table.Window{StartNanos: nowNanos}, 0
	}
	w = *m.Window
	windows, elapsedNanos := m.windowsSince(w.StartNanos, nowNanos)
	if windows > 0 {
		owed := m.unpaid(w.Current, w.Excused, windows-1)
		w.StartNanos += windows * m.Rule.WindowNanos
		w.Current = m.unpaid(w.Current, w.Excused, windows)
		w.Previous, w.Excused = owed-w.Current, 0
	}
	return w, elapsedNanos
}

func (m *Meter) setWeightedWindow(w table.Window) {
	*m.Window = w
	m.Record.CleanAtNanos = w.StartNanos + (m.windowsToPay(w.Current, w.Excused)+1)*m.Rule.WindowNanos
}

// askWeightedWindow compares previous × (window − elapsed) with room × window, in 128 bits.
func (m *Meter) askWeightedWindow(nowNanos, units uint64) bool {
	w, elapsedNanos := m.weightedWindowAt(nowNanos)
	if w.Current+units > m.ceiling() {
		return false
	}
	weightHigh, weightLow := bits.Mul64(w.Previous, m.Rule.WindowNanos-elapsedNanos)
	roomHigh, roomLow := bits.Mul64(m.ceiling()-w.Current-units, m.Rule.WindowNanos)
	return weightHigh < roomHigh || weightHigh == roomHigh && weightLow <= roomLow
}

func (m *Meter) chargeWeightedWindow(nowNanos, units uint64) {
	w, _ := m.weightedWindowAt(nowNanos)
	w.Current += units
	m.setWeightedWindow(w)
}

func (m *Meter) convertWeightedWindow(old *Meter, changedAtNanos uint64) {
	w, _ := old.weightedWindowAt(changedAtNanos)
	w.Excused = w.Current
	m.setWeightedWindow(w)
}
