package policer

import "time"

// A Rate is an exact number of packets or bytes in a period. The zero Rate is no rate.
// Rates are comparable.
type Rate struct {
	units, nanos uint64
	period       time.Duration
	bytes        bool
}

// Ratio returns the rate in lowest terms: so many packets or bytes in so many nanoseconds.
func (r Rate) Ratio() (units, nanos uint64) { return r.units, r.nanos }

// InBytes reports whether the rate counts bytes, not packets.
func (r Rate) InBytes() bool { return r.bytes }
