package userspace

import "github.com/weir/weir/internal/table"

// The slotted window keeps running totals, so that a verdict reads one of them and sums nothing.
// window.Current is all that was charged, and ring.Booked[i] how much of it had been booked when
// sub-window i last ended. Their difference is what counts against a packet in sub-window i.
// A sub-window books at most one allowance more than it did a window earlier; the rest is debt.

// slotAt returns the sub-window of a time, after so many whole windows.
func (m *meter) slotAt(nowNanos uint64) (windows, slot uint64) {
	windows, elapsedNanos := m.windowsSince(m.window.StartNanos, nowNanos)
	slot = elapsedNanos * uint64(m.rule.Slots) / m.rule.WindowNanos
	if windows == 0 {
		slot = max(slot, m.ring.Head)
	}
	return windows, slot
}

// owedAt returns what counts against sub-window i when its turn next comes, at or after the time
// that slotAt described.
func (m *meter) owedAt(i, windows, slot uint64) uint64 {
	ends := windows
	if i < slot {
		ends++
	}
	if i < m.ring.Head {
		ends--
	}
	return m.unpaid(m.window.Current-m.ring.Booked[i], ends)
}

func (m *meter) askSlottedWindow(nowNanos, units uint64) bool {
	if !m.clean(nowNanos) {
		windows, slot := m.slotAt(nowNanos)
		units += m.owedAt(slot, windows, slot)
	}
	return units <= m.limit.Allowance
}

// advanceSlots ends the sub-windows that lie before a time.
func (m *meter) advanceSlots(nowNanos uint64) {
	if m.clean(nowNanos) {
		*m.window, *m.ring = table.Window{StartNanos: nowNanos}, table.Ring{}
		return
	}
	windows, slot := m.slotAt(nowNanos)
	if windows == 0 && slot == m.ring.Head {
		return
	}
	for i := range uint64(m.rule.Slots) {
		m.ring.Booked[i] = m.window.Current - m.owedAt(i, windows, slot)
	}
	m.window.StartNanos += windows * m.rule.WindowNanos
	m.ring.Head = slot
}

// firstCleanSlot counts sub-windows from the window's start to the first that owes nothing.
func (m *meter) firstCleanSlot() uint64 {
	slots, first := uint64(m.rule.Slots), ^uint64(0)
	for i := range slots {
		windows := m.windowsToPay(m.window.Current - m.ring.Booked[i])
		if i < m.ring.Head {
			windows++
		}
		first = min(first, windows*slots+i)
	}
	return first
}

// setCleanAtSlot rounds up, as a sub-window need not be a whole number of nanoseconds.
func (m *meter) setCleanAtSlot(slot uint64) {
	slots, windowNanos := uint64(m.rule.Slots), m.rule.WindowNanos
	m.record.CleanAtNanos = m.window.StartNanos + slot/slots*windowNanos + (slot%slots*windowNanos+slots-1)/slots
}

func (m *meter) chargeSlottedWindow(nowNanos, units uint64) {
	m.advanceSlots(nowNanos)
	m.window.Current += units
	if units > 0 && m.window.Current-m.ring.Booked[m.ring.Head] <= m.limit.Allowance {
		m.setCleanAtSlot(m.ring.Head + uint64(m.rule.Slots))
	} else {
		m.setCleanAtSlot(m.firstCleanSlot())
	}
}

func (m *meter) convertSlottedWindow(old *meter, changedAtNanos uint64) {
	old.advanceSlots(changedAtNanos)
	for i := range m.rule.Slots {
		m.ring.Booked[i] = m.window.Current - min(m.window.Current-m.ring.Booked[i], m.limit.Allowance)
	}
	m.setCleanAtSlot(m.firstCleanSlot())
}
