package policer

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
	"time"

	"github.com/weir/weir/internal/input/quantity"
)

// A Rate is an exact number of packets or bytes in a period. The zero Rate is no rate.
// Rates are comparable: two are equal if they allow the same in the same period.
type Rate struct {
	units, nanos uint64
	period       time.Duration
	bytes        bool
}

// ParseRate reads a rate in bits (10mbit, 10 Mbit/s, 10Mbps), bytes (1.25MB/s, 1GiB/h,
// 500kB/10s) or packets (100pps, 50kpps, 10/min, 100/10s). It refuses spellings that tools
// disagree on, such as a bare number or 10mbps.
func ParseRate(text string) (Rate, error) {
	r, err := parseRate(strings.TrimSpace(text))
	if err != nil {
		return Rate{}, fmt.Errorf("rate %w", err)
	}
	return r, nil
}

func parseRate(text string) (Rate, error) {
	q, err := quantity.ParseRate(text)
	return Rate{q.Units, q.Nanos, q.Period, q.Bytes}, err
}

// parseGuarantee takes zero for none, as exports write it.
func parseGuarantee(text string) (Rate, error) {
	if quantity.IsZeroRate(text) {
		return Rate{}, nil
	}
	return parseRate(text)
}

func (r Rate) quantity() quantity.Rate {
	return quantity.Rate{Units: r.units, Nanos: r.nanos, Period: r.period, Bytes: r.bytes}
}

// String returns a spelling that [ParseRate] reads as the same rate. It is empty for no rate.
func (r Rate) String() string { return r.quantity().String() }

// Ratio returns the rate in lowest terms: so many packets or bytes in so many nanoseconds.
func (r Rate) Ratio() (units, nanos uint64) { return r.units, r.nanos }

// InBytes reports whether the rate counts bytes, not packets.
func (r Rate) InBytes() bool { return r.bytes }

// Period returns the period that the rate was written with: a minute for 10/min, a second
// for 10mbit. It is the default length of a window.
func (r Rate) Period() time.Duration { return r.period }

// in returns how many whole packets or bytes the rate allows in a time.
func (r Rate) in(d time.Duration) uint64 {
	if r.units == 0 {
		return 0
	}
	return mulDiv(r.units, uint64(d), r.nanos)
}

// allowsAsMuch reports whether two rates differ at most in the period that they were written with.
func (r Rate) allowsAsMuch(other Rate) bool { return r.units == other.units && r.nanos == other.nanos }

// atMost returns the lower of two rates that count the same.
func (r Rate) atMost(other Rate) Rate {
	high, low := bits.Mul64(r.units, other.nanos)
	otherHigh, otherLow := bits.Mul64(other.units, r.nanos)
	if high > otherHigh || high == otherHigh && low > otherLow {
		return other
	}
	return r
}

// counts names the rate's unit, for messages.
func (r Rate) counts() string {
	if r.bytes {
		return "byte"
	}
	return "packet"
}

// mulDiv returns a × b ÷ c rounded down, or the greatest uint64 if that is more.
func mulDiv(a, b, c uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high >= c {
		return math.MaxUint64
	}
	quotient, _ := bits.Div64(high, low, c)
	return quotient
}

func parseBurst(text string) (Burst, error) {
	b, err := quantity.ParseBurst(text)
	return Burst(b), err
}

// String returns the burst as a policy spells it. It is empty for the default.
func (b Burst) String() string { return quantity.Burst(b).String() }

// fits reports whether the burst is in the rate's unit. A time and the default always are.
func (b Burst) fits(r Rate) bool {
	return r.bytes && b.Packets == 0 || !r.bytes && b.Bytes == 0
}
