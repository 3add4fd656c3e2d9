package quantity

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/input"
)

// MaxPeriod is the longest period of a rate.
const MaxPeriod = 31 * Day

// The engines' integer arithmetic relies on these bounds.
const maxRateUnits, maxRateNanos = 1 << 40, 1 << 55

// A Rate is Units packets or bytes in Nanos nanoseconds, in lowest terms, and the period that it was written with.
type Rate struct {
	Units, Nanos uint64
	Period       time.Duration
	Bytes        bool
}

// ParseRate reads a rate like 10mbit, 1.25MB/s, 100pps or 10/min.
func ParseRate(text string) (Rate, error) {
	if r, isPlain := plainRate(text); isPlain {
		return r, nil
	}
	return anyRate(text)
}

// plainRate reads a whole number of bits or packets a second, as most rates are, in a tenth of the time of anyRate.
func plainRate(text string) (r Rate, isPlain bool) {
	// A number this small times any unit's scale fits in 64 bits.
	const numberBits = 20
	unitText := strings.TrimLeft(text, "0123456789")
	number, err := strconv.ParseUint(text[:len(text)-len(unitText)], 10, numberBits)
	u, ok := parseUnit(unitText)
	if err != nil || !ok || number == 0 {
		return Rate{}, false
	}
	r = Rate{Units: number * u.scale, Nanos: uint64(time.Second), Period: time.Second}
	switch {
	case u.measure == inBits && r.Units <= 1e12:
		r.Nanos, r.Bytes = 8*r.Nanos, true
	case u.measure != inPackets || !u.perSecond || r.Units > 1e9:
		return Rate{}, false
	}
	divisor := r.Units
	for rest := r.Nanos; rest != 0; {
		divisor, rest = rest, divisor%rest
	}
	r.Units, r.Nanos = r.Units/divisor, r.Nanos/divisor
	return r, r.Units <= maxRateUnits && r.Nanos <= maxRateNanos
}

func anyRate(text string) (Rate, error) {
	w, err := readRate(text)
	if err != nil {
		return Rate{}, err
	}
	r, err := newRate(w.amount, w.period, w.bytes)
	if err != nil {
		return Rate{}, fmt.Errorf("%s %w", input.Quote(text), err)
	}
	return r, nil
}

// IsZeroRate reports whether a text is zero, with or without the unit of a rate.
func IsZeroRate(text string) bool {
	if !strings.HasPrefix(text, "0") {
		return false
	}
	number, unitText := cutNumber(text)
	return number != nil && number.Sign() == 0 && (unitText == "" || CheckRateUnit(unitText) == nil)
}

// CheckRateUnit refuses a text that makes a rate of no number before it. One of the unit may be out of range.
func CheckRateUnit(unitText string) error {
	_, err := readRate("1 " + unitText)
	return err
}

// A writtenRate is so many packets or bytes in a period, and may be out of range.
type writtenRate struct {
	amount *big.Rat
	period time.Duration
	bytes  bool
}

func readRate(text string) (writtenRate, error) {
	amountText, periodText, hasPeriod := strings.Cut(text, "/")
	number, unitText := cutNumber(amountText)
	u, ok := parseUnit(strings.TrimSpace(unitText))
	if number == nil || !ok || u.perSecond && hasPeriod {
		return writtenRate{}, unreadable(text, "write it like 10mbit, 1.25MB/s, 100pps or 10/min")
	}
	if err := checkUnambiguous(text, number, u); err != nil {
		return writtenRate{}, err
	}
	periodText = strings.TrimSpace(periodText)
	if slices.Contains(nftablesPeriods, periodText) {
		if err := checkNotNftables(text, number, strings.TrimSpace(unitText), "/"+periodText); err != nil {
			return writtenRate{}, err
		}
	}
	period := time.Second
	if hasPeriod {
		var err error
		if period, err = parsePeriod(periodText); err != nil {
			return writtenRate{}, fmt.Errorf("%s: %w", input.Quote(text), err)
		}
	}
	if period <= 0 || period > MaxPeriod {
		return writtenRate{}, input.Errorf("%s is out of range: a period is at most %s", input.Quote(text), FormatDuration(MaxPeriod))
	}
	return writtenRate{u.amount(number), period, u.measure == inBits || u.measure == inBytes}, nil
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
	n := Decimal(number)
	return input.Errorf("%s is ambiguous: write %s for powers of 1024, as nftables reads it, or %s for powers of 1000",
		input.Quote(text), n+binary+period, n+round+period)
}

// unreadable reports a quantity that makes no sense, and the likeliest reason.
func unreadable(text, advice string) error {
	if strings.Contains(text, ",") {
		advice = "a comma may mean decimals or thousands, so write numbers like 2.5 and 2500"
	}
	return input.Errorf("%s cannot be read: %s", input.Quote(text), advice)
}

// checkUnambiguous refuses spellings that have more than one meaning, and offers each.
func checkUnambiguous(text string, number *big.Rat, u unit) error {
	_, period, hasPeriod := strings.Cut(text, "/")
	var cause string
	switch {
	case u.measure == inBitsOrBytes:
		cause = "is bytes to tc and bits to most others"
	case u.measure == noMeasure && (!hasPeriod || u.scale != 1):
		cause = "does not say what it counts"
	case u.measure != inBits && !hasPeriod && !u.perSecond:
		return input.Errorf("%s has no period: write %s", input.Quote(text), input.Quote(text+"/s"))
	default:
		return nil
	}
	n := Decimal(number) + u.prefix
	bits, bytes, packets := strings.ToLower(n)+"bit", n+"B/s", n+"pps"
	period = strings.TrimSpace(period)
	if hasPeriod {
		if _, err := parsePeriod(period); err != nil {
			return fmt.Errorf("%s: %w", input.Quote(text), err)
		}
		period = "/" + strings.Join(strings.Fields(period), "")
		bits, bytes, packets = bits+period, n+"B"+period, n+"pkt"+period
	}
	if u.measure == inBitsOrBytes {
		return input.Errorf("%s %s: write %s for bits or %s for bytes", input.Quote(text), cause, bits, bytes)
	}
	return input.Errorf("%s %s: write %s for bits, %s for bytes or %s for packets", input.Quote(text), cause, bits, bytes, packets)
}

// parsePeriod reads what follows the slash, where "min" stands for "1min".
func parsePeriod(text string) (time.Duration, error) {
	if length, ok := TimeUnit(text); ok {
		return length, nil
	}
	if text == "" {
		return 0, input.Errorf("the period is missing: add s, min, h or day")
	}
	return ParseDuration(text)
}

// The ends of the range, in packets or bytes per nanosecond.
var (
	minPacketRate, maxPacketRate = big.NewRat(1, int64(Day)), big.NewRat(1, 1)
	minByteRate, maxByteRate     = big.NewRat(1000, int64(Day)), big.NewRat(125, 1)
)

// newRate returns the rate of so many packets or bytes in a period, if it can be enforced.
func newRate(amount *big.Rat, period time.Duration, bytes bool) (Rate, error) {
	if amount.Sign() == 0 {
		return Rate{}, input.Errorf("is zero: to drop every packet, use block on a rule or an override")
	}
	ratio := big.NewRat(1, int64(period))
	ratio.Mul(ratio, amount)
	least, most, span := minPacketRate, maxPacketRate, "packet rates run from 1/day to 1000Mpps"
	if bytes {
		least, most, span = minByteRate, maxByteRate, "byte rates run from 1kB/day to 1tbit"
	}
	if ratio.Cmp(least) < 0 || ratio.Cmp(most) > 0 {
		return Rate{}, input.Errorf("is out of range: %s", span)
	}
	units, nanos := ratio.Num(), ratio.Denom()
	if !units.IsUint64() || units.Uint64() > maxRateUnits || !nanos.IsUint64() || nanos.Uint64() > maxRateNanos {
		return Rate{}, input.Errorf("has too many digits to be enforced exactly: round it")
	}
	return Rate{Units: units.Uint64(), Nanos: nanos.Uint64(), Period: period, Bytes: bytes}, nil
}

// RateBelow rounds so many packets or bytes a second down to four digits of packets or bits: of those in a second
// or, if that is under one, in a day. It returns no rate for less than the lowest.
func RateBelow(perSecond float64, bytes bool) Rate {
	amount, period, parts := perSecond, time.Second, int64(1)
	if bytes {
		parts = 8
	}
	amount *= float64(parts)
	if amount < 1 {
		amount, period = amount*Day.Seconds(), Day
	}
	if amount < 1 {
		return Rate{}
	}
	exponent := math.Floor(math.Log10(amount)) - 3
	rounded, _ := new(big.Rat).SetString(fmt.Sprintf("%.0fe%.0f", math.Floor(amount/math.Pow(10, exponent)), exponent))
	r, _ := newRate(rounded.Quo(rounded, big.NewRat(parts, 1)), period, bytes)
	return r
}

// Amount returns the packets or bytes in one period.
func (r Rate) Amount() *big.Rat {
	amount := big.NewRat(int64(r.Units), int64(r.Nanos))
	return amount.Mul(amount, big.NewRat(int64(r.Period), 1))
}

// String returns a spelling that [ParseRate] reads as the same rate. It is empty for no rate.
func (r Rate) String() string {
	if r.Units == 0 {
		return ""
	}
	amount := r.Amount()
	count, period := splitDuration(r.Period)
	if count != 1 {
		period = FormatDuration(r.Period)
	}
	switch {
	case r.Period != time.Second && r.Bytes:
		return formatSize(amount) + "/" + period
	case r.Period != time.Second:
		return Decimal(amount) + "/" + period
	case r.Bytes:
		digits, prefix := scaled(new(big.Rat).Mul(amount, big.NewRat(8, 1)))
		bits := digits + strings.ToLower(prefix) + "bit"
		if bytes := formatSize(amount) + "/s"; strings.Contains(bytes, "i") && len(bytes) < len(bits) {
			return bytes
		}
		return bits
	}
	if digits, prefix := scaled(amount); len(digits+prefix) < len(Decimal(amount)) && amount.Cmp(big.NewRat(10_000, 1)) >= 0 {
		return digits + prefix + "pps"
	}
	return Decimal(amount) + "pps"
}
