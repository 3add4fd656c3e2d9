package policer

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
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
	amountText, periodText, hasPeriod := strings.Cut(text, "/")
	number, unitText := cutNumber(amountText)
	u, ok := parseUnit(strings.TrimSpace(unitText))
	if number == nil || !ok || u.perSecond && hasPeriod {
		return Rate{}, unreadable(text, "write it like 10mbit, 1.25MB/s, 100pps or 10/min")
	}
	if err := checkRateUnit(text, number, u); err != nil {
		return Rate{}, err
	}
	if periodText = strings.TrimSpace(periodText); slices.Contains(nftablesPeriods, periodText) {
		if err := checkNotNftables(text, number, strings.TrimSpace(unitText), "/"+periodText); err != nil {
			return Rate{}, err
		}
	}
	period := time.Second
	if hasPeriod {
		var err error
		if period, err = parsePeriod(periodText); err != nil {
			return Rate{}, fmt.Errorf("%s: %w", quote(text), err)
		}
	}
	r, err := newRate(u.amount(number), period, u.measure == inBits || u.measure == inBytes)
	if err != nil {
		return Rate{}, fmt.Errorf("%s %w", quote(text), err)
	}
	return r, nil
}

// nftablesPeriods are the periods as nftables spells them.
var nftablesPeriods = []string{"second", "minute", "hour", "day", "week"}

// checkNotNftables refuses the two sizes that nftables counts in powers of 1024.
func checkNotNftables(text string, number *big.Rat, unitText, period string) error {
	var binary, round string
	switch unitText {
	case "kbytes":
		binary, round = "KiB", "kB"
	case "mbytes":
		binary, round = "MiB", "MB"
	default:
		return nil
	}
	n := decimal(number)
	return invalidf("%s is ambiguous: write %s for powers of 1024, as nftables reads it, or %s for powers of 1000", quote(text), n+binary+period, n+round+period)
}

// unreadable reports a quantity that makes no sense, and the likeliest reason.
func unreadable(text, advice string) error {
	if strings.Contains(text, ",") {
		advice = "a comma may mean decimals or thousands, so write numbers like 2.5 and 2500"
	}
	return invalidf("%s cannot be read: %s", quote(text), advice)
}

// checkRateUnit refuses spellings that have more than one meaning, and offers each.
func checkRateUnit(text string, number *big.Rat, u unit) error {
	_, period, hasPeriod := strings.Cut(text, "/")
	var cause string
	switch {
	case u.measure == inBitsOrBytes:
		cause = "is bytes to tc and bits to most others"
	case u.measure == noMeasure && (!hasPeriod || u.scale != 1):
		cause = "does not say what it counts"
	case u.measure != inBits && !hasPeriod && !u.perSecond:
		return invalidf("%s has no period: write %s", quote(text), quote(text+"/s"))
	default:
		return nil
	}
	n := decimal(number) + u.prefix
	bits, bytes, packets := strings.ToLower(n)+"bit", n+"B/s", n+"pps"
	if period = strings.TrimSpace(period); hasPeriod {
		if _, err := parsePeriod(period); err != nil {
			return fmt.Errorf("%s: %w", quote(text), err)
		}
		period = "/" + strings.Join(strings.Fields(period), "")
		bits, bytes, packets = bits+period, n+"B"+period, n+"pkt"+period
	}
	if u.measure == inBitsOrBytes {
		return invalidf("%s %s: write %s for bits or %s for bytes", quote(text), cause, bits, bytes)
	}
	return invalidf("%s %s: write %s for bits, %s for bytes or %s for packets", quote(text), cause, bits, bytes, packets)
}

// parsePeriod reads what follows the slash, where "min" stands for "1min".
func parsePeriod(text string) (time.Duration, error) {
	if length, ok := timeUnit(text); ok {
		return length, nil
	}
	if text == "" {
		return 0, invalidf("the period is missing: add s, min, h or day")
	}
	return parseDuration(text)
}

// The ends of the range, in packets or bytes per nanosecond.
var (
	minPacketRate, maxPacketRate = big.NewRat(1, int64(day)), big.NewRat(1, 1)
	minByteRate, maxByteRate     = big.NewRat(1000, int64(day)), big.NewRat(125, 1)
)

// newRate returns the rate of so many packets or bytes in a period, if it can be enforced.
func newRate(amount *big.Rat, period time.Duration, bytes bool) (Rate, error) {
	if period <= 0 || period > maxWindow {
		return Rate{}, invalidf("is out of range: a period is at most %s", formatDuration(maxWindow))
	}
	if amount.Sign() == 0 {
		return Rate{}, invalidf("is zero: use block to drop every packet")
	}
	ratio := big.NewRat(1, int64(period))
	ratio.Mul(ratio, amount)
	least, most, span := minPacketRate, maxPacketRate, "packet rates run from 1/day to 1000Mpps"
	if bytes {
		least, most, span = minByteRate, maxByteRate, "byte rates run from 1kB/day to 1tbit"
	}
	if ratio.Cmp(least) < 0 || ratio.Cmp(most) > 0 {
		return Rate{}, invalidf("is out of range: %s", span)
	}
	units, nanos := ratio.Num(), ratio.Denom()
	if !units.IsUint64() || units.Uint64() > maxRateUnits || !nanos.IsUint64() || nanos.Uint64() > maxRateNanos {
		return Rate{}, invalidf("has too many digits to be enforced exactly: round it")
	}
	return Rate{units: units.Uint64(), nanos: nanos.Uint64(), period: period, bytes: bytes}, nil
}

// Ratio returns the rate in lowest terms: so many packets or bytes in so many nanoseconds.
func (r Rate) Ratio() (units, nanos uint64) { return r.units, r.nanos }

// InBytes reports whether the rate counts bytes, not packets.
func (r Rate) InBytes() bool { return r.bytes }

// Period returns the period that the rate was written with: a minute for 10/min, a second
// for 10mbit. It is the default length of a window.
func (r Rate) Period() time.Duration { return r.period }

// String returns a spelling that [ParseRate] reads as the same rate. It is empty for no rate.
func (r Rate) String() string {
	if r.units == 0 {
		return ""
	}
	amount := big.NewRat(int64(r.units), int64(r.nanos))
	amount.Mul(amount, big.NewRat(int64(r.period), 1))
	count, period := splitDuration(r.period)
	if count != 1 {
		period = formatDuration(r.period)
	}
	switch {
	case r.period != time.Second && r.bytes:
		return formatSize(amount) + "/" + period
	case r.period != time.Second:
		return decimal(amount) + "/" + period
	case r.bytes:
		digits, prefix := scaled(new(big.Rat).Mul(amount, big.NewRat(8, 1)))
		bits := digits + strings.ToLower(prefix) + "bit"
		if bytes := formatSize(amount) + "/s"; strings.Contains(bytes, "i") && len(bytes) < len(bits) {
			return bytes
		}
		return bits
	}
	if digits, prefix := scaled(amount); len(digits+prefix) < len(decimal(amount)) && amount.Cmp(big.NewRat(10_000, 1)) >= 0 {
		return digits + prefix + "pps"
	}
	return decimal(amount) + "pps"
}

// in returns how many whole packets or bytes the rate allows in a time.
func (r Rate) in(d time.Duration) uint64 {
	if r.units == 0 {
		return 0
	}
	return mulDiv(r.units, uint64(d), r.nanos)
}

// allowsAsMuch reports whether two rates differ at most in the period that they were written with.
func (r Rate) allowsAsMuch(other Rate) bool { return r.units == other.units && r.nanos == other.nanos }

// counts names the rate's unit, for messages.
func (r Rate) counts() string {
	if r.bytes {
		return "byte"
	}
	return "packet"
}
