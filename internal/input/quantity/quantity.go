// Package quantity reads and writes rates, sizes and times. It rounds nothing, and refuses the
// spellings that tools disagree on.
package quantity

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

// cutNumber splits "2.5 gbit" into its exact number and the rest.
// The number is nil if the text does not start with one.
func cutNumber(text string) (number *big.Rat, rest string) {
	const maxDigits = 64
	rest = strings.TrimLeft(text, "0123456789.")
	digits := text[:len(text)-len(rest)]
	if len(digits) > maxDigits {
		return nil, text
	}
	number, _ = new(big.Rat).SetString(digits)
	return number, strings.TrimSpace(rest)
}

// A measure is what a unit counts.
type measure uint8

const (
	noMeasure measure = iota
	inPackets
	inBits
	inBytes
	// inBitsOrBytes is a spelling such as "mb", which tools read differently.
	inBitsOrBytes
)

// A unit is a spelling such as "kB" or "Mbps", taken apart.
type unit struct {
	scale     uint64
	prefix    string // in its proper case
	measure   measure
	perSecond bool
}

// scales has each binary prefix before the decimal one that it starts with.
var scales = []struct {
	prefix string
	factor uint64
}{
	{"Ti", 1 << 40}, {"Gi", 1 << 30}, {"Mi", 1 << 20}, {"Ki", 1 << 10},
	{"T", 1e12}, {"G", 1e9}, {"M", 1e6}, {"k", 1e3},
}

func parseUnit(text string) (u unit, ok bool) {
	u.scale = 1
	word := text
	for _, s := range scales {
		if n := len(s.prefix); len(text) >= n && strings.EqualFold(text[:n], s.prefix) {
			u.scale, u.prefix, word = s.factor, s.prefix, strings.TrimSpace(text[n:])
			break
		}
	}
	switch lower := strings.ToLower(word); lower {
	case "":
	case "p", "pkt", "pkts", "packet", "packets", "pps":
		u.measure, u.perSecond = inPackets, lower == "pps"
	case "bit", "bits":
		u.measure = inBits
	case "byte", "bytes":
		u.measure = inBytes
	case "b", "bps":
		// Only letter case tells these apart, so it has to look meant.
		u.perSecond = lower == "bps"
		switch {
		case text == strings.ToLower(text), word == "BPS":
			u.measure = inBitsOrBytes
		case word[0] == 'b':
			u.measure = inBits
		default:
			u.measure = inBytes
		}
	default:
		return u, false
	}
	return u, true
}

// amount is so many of the unit, in packets or bytes.
func (u unit) amount(number *big.Rat) *big.Rat {
	factor := big.NewRat(int64(u.scale), 1)
	if u.measure == inBits {
		factor.SetFrac64(int64(u.scale), 8)
	}
	return factor.Mul(factor, number)
}

// whole returns a number that is an integer no greater than limit.
func whole(number *big.Rat, limit uint64) (uint64, bool) {
	n := number.Num()
	return n.Uint64(), number.IsInt() && n.IsUint64() && n.Uint64() <= limit
}

// Decimal writes a number that was read from decimals, with every digit that it needs.
func Decimal(number *big.Rat) string {
	digits, _ := number.FloatPrec()
	return number.FloatString(digits)
}

// scaled writes a number with the greatest power of 1000 that leaves at least 1.
func scaled(number *big.Rat) (digits, prefix string) {
	for _, s := range scales {
		if factor := new(big.Rat).SetUint64(s.factor); len(s.prefix) == 1 && number.Cmp(factor) >= 0 {
			return Decimal(factor.Quo(number, factor)), s.prefix
		}
	}
	return Decimal(number), ""
}

// formatSize writes bytes exactly, in a unit that keeps the number short.
func formatSize(bytes *big.Rat) string {
	digits, prefix := scaled(bytes)
	if n, ok := whole(bytes, math.MaxUint64); ok {
		for _, s := range scales {
			if short := strconv.FormatUint(n/s.factor, 10); n%s.factor == 0 && len(short) < len(digits) {
				digits, prefix = short, s.prefix
			}
		}
		if plain := strconv.FormatUint(n, 10); len(plain) < len(digits) {
			digits, prefix = plain, ""
		}
	}
	return digits + prefix + "B"
}
