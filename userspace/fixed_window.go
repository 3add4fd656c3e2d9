package userspace

import "github.com/weir/weir/internal/table"

// fixedWindowAt returns the window that is open at a time. While there is debt, windows follow
// end to end; without any, the next packet opens one.
func (m *meter) fixedWindowAt(nowNanos uint64) table.Window {
	if m.clean(nowNanos) {
		return table.Window{StartNanos: nowNanos}
	}
	windows, _ := m.windowsSince(m.window.StartNanos, nowNanos)
	return table.Window{
		StartNanos: m.window.StartNanos + windows*m.rule.WindowNanos,
		Current:    m.unpaid(m.window.Current, windows),
	}
}

func (m *meter) setFixedWindow(w table.Window) {
	*m.window = w
	m.record.CleanAtNanos = w.StartNanos + m.windowsToPay(w.Current)*m.rule.WindowNanos
}

func (m *meter) askFixedWindow(nowNanos, units uint64) bool {
	return m.fixedWindowAt(nowNanos).Current+units <= m.limit.Allowance
}

func (m *meter) chargeFixedWindow(nowNanos, units uint64) {
	w := m.fixedWindowAt(nowNanos)
	w.Current += units
	m.setFixedWindow(w)
}

func (m *meter) convertFixedWindow(old *meter, changedAtNanos uint64) {
	w := old.fixedWindowAt(changedAtNanos)
	w.Current = min(w.Current, m.limit.Allowance)
	m.setFixedWindow(w)
}
