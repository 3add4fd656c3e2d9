package quantity

import (
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/input"
)

// MaxBurst is the most packets or bytes in a burst. The engines' integer arithmetic relies on it.
const MaxBurst = 1 << 60

// A Burst is a count, a size or a time.
type Burst struct {
	Packets, Bytes uint64
	Time           time.Duration
}

// ParseBurst reads a count (20), a size (64kB) or a time (250ms).
func ParseBurst(text string) (Burst, error) {
	number, unitText := cutNumber(text)
	u, isUnit := parseUnit(unitText)
	if number == nil || !isUnit || u.perSecond {
		d, err := ParseDuration(text)
		if err != nil {
			return Burst{}, unreadable(text, "write a count such as 20, a size such as 64kB or a time such as 250ms")
		}
		return Burst{Time: d}, nil
	}
	switch {
	case u.measure == inBitsOrBytes:
		n := Decimal(number) + u.prefix
		return Burst{}, input.Errorf("%s is bytes to tc and bits to most others: write %sB for bytes or %sbit for bits",
			input.Quote(text), n, strings.ToLower(n))
	case u.measure == noMeasure && u.prefix == "M":
		return Burst{}, input.Errorf("%s does not say what it counts: write %sMB for bytes, %[2]sMpkt for packets or %[2]smin for minutes",
			input.Quote(text), Decimal(number))
	case u.measure == noMeasure && u.prefix != "":
		return Burst{}, input.Errorf("%s does not say what it counts: write %sB for bytes or %[2]spkt for packets",
			input.Quote(text), Decimal(number)+u.prefix)
	}
	if err := checkNotNftables(text, number, unitText, ""); err != nil {
		return Burst{}, err
	}
	count, ok := whole(u.amount(number), MaxBurst)
	if !ok || count == 0 {
		return Burst{}, input.Errorf("%s is out of range: a burst is a whole number of packets or bytes, from 1 to 2^60", input.Quote(text))
	}
	if u.measure == inBits || u.measure == inBytes {
		return Burst{Bytes: count}, nil
	}
	return Burst{Packets: count}, nil
}

// String returns the burst as a policy spells it. It is empty for the default.
func (b Burst) String() string {
	switch {
	case b.Packets != 0:
		return strconv.FormatUint(b.Packets, 10)
	case b.Bytes != 0:
		return formatSize(new(big.Rat).SetUint64(b.Bytes))
	case b.Time != 0:
		return FormatDuration(b.Time)
	}
	return ""
}
