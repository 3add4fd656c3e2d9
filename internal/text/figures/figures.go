// Package figures writes counts, sizes and rates for people to read.
package figures

import (
	"math"
	"math/big"
	"strconv"

	"github.com/dustin/go-humanize"
)

// Count returns an exact number with its thousands apart: 1,234,567.
func Count(n uint64) string { return humanize.BigComma(new(big.Int).SetUint64(n)) }

// Counted returns a count with its noun: 1 flow, 2,048 flows.
func Counted(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Bytes returns a size in powers of 1000: 999 B, 1.23 MB.
func Bytes(n uint64) string { return scaled(float64(n), "B") }

// BitRate returns a rate in bits, given one in bytes: 10 Mbit/s.
func BitRate(bytesPerSecond float64) string { return scaled(8*bytesPerSecond, "bit/s") }

// PacketRate returns a rate in packets: 0.5 pps, 12.3 kpps.
func PacketRate(packetsPerSecond float64) string { return scaled(packetsPerSecond, "pps") }

// Percent returns a part's share of a whole: 12.5%. Only none is 0% and only all is 100%.
func Percent(part, whole uint64) string {
	if part == 0 || whole == 0 {
		return "0%"
	}
	if part == whole {
		return "100%"
	}
	switch percent := 100 * float64(part) / float64(whole); {
	case percent < 0.1:
		return "<0.1%"
	case percent > 99.9 && part < whole:
		return ">99.9%"
	default:
		return strconv.FormatFloat(percent, 'f', 1, 64) + "%"
	}
}

// scaled keeps three significant digits. It rounds before it picks the prefix, so that
// 999,999 is 1 M and not 1000 k.
func scaled(value float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T", "P", "E"}
	for len(prefixes) > 1 && math.Round(value) >= 1000 {
		value, prefixes = value/1000, prefixes[1:]
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64) + " " + prefixes[0] + unit
}
