package engine

import (
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/packet"
)

// wasPenalized reports whether the entry's last record is a penalty, which may have ended.
// bpf/penalty.h is the twin of this file.
func (v *visit) wasPenalized(entry *table.Entry) bool {
	return v.Rule.Penalty.Nanos != 0 && entry.Tail().Strikes == table.Penalized
}

func (v *visit) isPenalized(nowNanos uint64) bool {
	return v.Rule.Penalty.Nanos != 0 && !v.Clean(nowNanos) && v.wasPenalized(v.entry)
}

// forgiveAtRest comes before a charge, and forgets the strikes of a flow that has come to rest.
func (v *visit) forgiveAtRest(nowNanos uint64) {
	if v.Rule.Penalty.Nanos == 0 || !v.Clean(nowNanos) {
		return
	}
	if tail := v.entry.Tail(); tail.Strikes == table.Pardoned {
		tail.Strikes = table.Immune
	} else {
		tail.Strikes = 0
	}
}

// pardon ends the penalty of a protected packet's flow, which has no record left to judge it by.
// The flow gets no other until it has come to rest, or it could start afresh over and over.
func (v *visit) pardon() {
	v.entry.Tail().Strikes, v.entry.CleanAtNanos = table.Pardoned, 0
	if !v.inAccount {
		v.header().BusyUntilNanos = 0
	}
}

// strike counts an excess packet against its flow, and reports whether that began a penalty.
func (e *Engine) strike(v *visit, p *packet.Info) bool {
	if v.Rule.Penalty.Nanos == 0 || v.Clean(e.nowNanos) || v.entry.Tail().Strikes >= table.Immune || e.protects(v, p) {
		return false
	}
	tail := v.entry.Tail()
	if tail.Strikes++; uint64(tail.Strikes) < v.Rule.Penalty.After {
		return false
	}
	tail.Strikes, v.entry.CleanAtNanos = table.Penalized, e.nowNanos+v.Rule.Penalty.Nanos
	if !v.inAccount {
		v.header().BusyUntilNanos = 0
	}
	return true
}
