package meter

import "github.com/weir/weir/internal/core/table"

// The slotted window keeps running totals, so that a verdict reads one of them and sums nothing.
// window.Current is all that was charged, and ring.Booked[i] how much of it had been booked when
// sub-window i last ended. Their difference is what counts against a packet in sub-window i.
// A sub-window books at most one allowance more than it did a window earlier; the rest is debt.
// window.Excused is the running total at the last change of limit, all of which is booked in time.

// latest returns the sub-window of the latest charge.
func (m *Meter) latest() uint64 { return m.Window.Previous }

// slotAt returns the sub-window of a time, after so many whole windows.
func (m *Meter) slotAt(nowNanos uint64) (windows, slot uint64) {
	windows, elapsedNanos := m.windowsSince(m.Window.StartNanos, nowNanos)
	slot = elapsedNanos * uint64(m.Rule.Slots) / m.Rule.WindowNanos
	if windows == 0 {
		slot = max(slot, m.latest())
	}
	return windows, slot
}

// excused returns how much of what counts against sub-window i was charged before the limit last changed.
func (m *Meter) excused(i uint64) uint64 {
	return uint64(max(int64(m.Window.Excused-m.Ring.Booked[i]), 0))
}

// owedAt returns what counts against sub-window i when its turn next comes, at or after the time
// that slotAt described.
func (m *Meter) owedAt(i, windows, slot uint64) uint64 {
	ends := windows
	if i < slot {
		ends++
	}
	if i < m.latest() {
		ends--
	}
	return m.unpaid(m.Window.Current-m.Ring.Booked[i], m.excused(i), ends)
}

func (m *Meter) askSlottedWindow(nowNanos, units uint64) bool {
	if !m.Clean(nowNanos) {
		windows, slot := m.slotAt(nowNanos)
		units += m.owedAt(slot, windows, slot)
	}
	return units <= m.ceiling()
}

// advanceSlots ends the sub-windows that lie before a time.
func (m *Meter) advanceSlots(nowNanos uint64) {
	if m.Clean(nowNanos) {
		*m.Window, *m.Ring = table.Window{StartNanos: nowNanos}, table.Ring{}
		return
	}
	windows, slot := m.slotAt(nowNanos)
	if windows == 0 && slot == m.latest() {
		return
	}
	for i := range uint64(m.Rule.Slots) {
		m.Ring.Booked[i] = m.Window.Current - m.owedAt(i, windows, slot)
	}
	m.Window.StartNanos += windows * m.Rule.WindowNanos
	m.Window.Previous = slot
}

// firstCleanSlot counts sub-windows from the window's start to the first that owes nothing.
func (m *Meter) firstCleanSlot() uint64 {
	slots, first := uint64(m.Rule.Slots), ^uint64(0)
	for i := range slots {
		windows := m.windowsToPay(m.Window.Current-m.Ring.Booked[i], m.excused(i))
		if i < m.latest() {
			windows++
		}
		first = min(first, windows*slots+i)
	}
	return first
}

// setCleanAtSlot rounds up, as a sub-window need not be a whole number of nanoseconds.
func (m *Meter) setCleanAtSlot(slot uint64) {
	slots, windowNanos := uint64(m.Rule.Slots), m.Rule.WindowNanos
	m.Record.CleanAtNanos = m.Window.StartNanos + slot/slots*windowNanos + (slot%slots*windowNanos+slots-1)/slots
}

func (m *Meter) chargeSlottedWindow(nowNanos, units uint64) {
	m.advanceSlots(nowNanos)
	m.Window.Current += units
	if units > 0 && m.Window.Current-m.Ring.Booked[m.latest()] <= m.Limit.Allowance {
		m.setCleanAtSlot(m.latest() + uint64(m.Rule.Slots))
	} else {
		m.setCleanAtSlot(m.firstCleanSlot())
	}
}

func (m *Meter) convertSlottedWindow(old *Meter, changedAtNanos uint64) {
	old.advanceSlots(changedAtNanos)
	m.Window.Excused = m.Window.Current
	m.setCleanAtSlot(m.firstCleanSlot())
}
