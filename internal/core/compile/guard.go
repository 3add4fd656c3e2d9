package compile

import "github.com/weir/weir/policer"

// An Admission is the rate at which flows that are not on record may enter. It is zero for a rule
// without new-flows, and has the layout of struct admission in bpf/types.h.
type Admission struct {
	// IntervalNanos is the time that earns one flow its entry. It is rounded up, so that the
	// state is one word, which needs no lock.
	IntervalNanos uint64
	// DepthNanos is the most time that can be saved up: the burst.
	DepthNanos uint64
}

// AdmissionBurst returns how many new flows may enter at once at a rate: a bucket's default.
func AdmissionBurst(rate policer.Rate) uint64 {
	return policer.Rule{Limit: policer.Limit{Rate: rate}}.WithDefaults().Burst.Packets
}

func newAdmission(rate policer.Rate) Admission {
	if rate == (policer.Rate{}) {
		return Admission{}
	}
	flows, nanos := rate.Ratio()
	intervalNanos := (nanos + flows - 1) / flows
	return Admission{intervalNanos, intervalNanos * AdmissionBurst(rate)}
}

// A Penalty holds a flow for Nanos once it has sent After excess packets. It is zero for a rule
// without one, and has the layout of struct penalty in bpf/types.h.
type Penalty struct{ Nanos, After uint64 }

// A Marking is what a rule writes into packets within its limit. It has the layout of
// struct marking in bpf/types.h. A zero mask selects nothing.
type Marking struct{ Mark, MarkMask, TOS, TOSMask uint32 }

func newMarking(a policer.Action) Marking {
	if a.Kind == policer.ActionDSCP {
		return Marking{TOS: uint32(a.DSCP) << 2, TOSMask: 0xfc}
	}
	return Marking{Mark: a.Mark, MarkMask: a.MarkMask}
}
