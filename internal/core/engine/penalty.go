package engine

import "github.com/weir/weir/internal/core/table"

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
	if v.Rule.Penalty.Nanos != 0 && v.Clean(nowNanos) {
		v.entry.Tail().Strikes = 0
	}
}

// strike counts an excess packet against its flow, and reports whether that began a penalty.
func (v *visit) strike(nowNanos uint64) bool {
	if v.Rule.Penalty.Nanos == 0 || v.Clean(nowNanos) || v.wasPenalized(v.entry) {
		return false
	}
	tail := v.entry.Tail()
	if tail.Strikes++; uint64(tail.Strikes) < v.Rule.Penalty.After {
		return false
	}
	tail.Strikes, v.entry.CleanAtNanos = table.Penalized, nowNanos+v.Rule.Penalty.Nanos
	if !v.inAccount {
		v.header().BusyUntilNanos = 0
	}
	return true
}
