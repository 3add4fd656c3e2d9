package meter

import "github.com/weir/weir/internal/core/table"

// fixedWindowAt returns the window that is open at a time. While there is debt, windows follow
// end to end; without any, the next packet opens one.
func (m *Meter) fixedWindowAt(nowNanos uint64) table.Window {
	if m.Clean(nowNanos) {
		return table.Window{StartNanos: nowNanos}
	}
	windows, _ := m.windowsSince(m.Window.StartNanos, nowNanos)
	if windows == 0 {
		return *m.Window
	}
	return table.Window{
		StartNanos: m.Window.StartNanos + windows*m.Rule.WindowNanos,
		Current:    m.unpaid(m.Window.Current, m.Window.Excused, windows),
	}
}

func (m *Meter) setFixedWindow(w table.Window) {
	*m.Window = w
	m.Record.CleanAtNanos = w.StartNanos + m.windowsToPay(w.Current, w.Excused)*m.Rule.WindowNanos
}

func (m *Meter) askFixedWindow(nowNanos, units uint64) bool {
	return m.fixedWindowAt(nowNanos).Current+units <= m.ceiling()
}

func (m *Meter) chargeFixedWindow(nowNanos, units uint64) {
	w := m.fixedWindowAt(nowNanos)
	w.Current += units
	m.setFixedWindow(w)
}

func (m *Meter) convertFixedWindow(old *Meter, changedAtNanos uint64) {
	w := old.fixedWindowAt(changedAtNanos)
	w.Excused = w.Current
	m.setFixedWindow(w)
}
