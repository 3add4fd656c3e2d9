package policer

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const day = 24 * time.Hour

// timeUnits runs from long to short. Each unit's first name is the one to print.
var timeUnits = []struct {
	length time.Duration
	names  []string
}{
	{7 * day, []string{"week", "weeks", "w"}},
	{day, []string{"day", "days", "d"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"min", "mins", "m", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec"}},
	{time.Microsecond, []string{"us", "usec", "µs", "μs"}},
	{time.Nanosecond, []string{"ns"}},
}

func timeUnit(word string) (time.Duration, bool) {
	for _, u := range timeUnits {
		for _, name := range u.names {
			if strings.EqualFold(word, name) {
				return u.length, true
			}
		}
	}
	return 0, false
}

// parseDuration reads a time above zero. Unlike time.ParseDuration it knows days and
// whole words, and rounds nothing.
func parseDuration(text string) (time.Duration, error) {
	sum := new(big.Rat)
	for rest := text; rest != ""; {
		number, tail := cutNumber(rest)
		rest = strings.TrimLeftFunc(tail, unicode.IsLetter)
		word := tail[:len(tail)-len(rest)]
		if slices.Contains([]string{"mo", "mon", "month", "months", "monthly"}, strings.ToLower(word)) {
			return 0, invalidf("months differ in length, so write days, such as 30day; a quota also needs algorithm fixed-window")
		}
		length, ok := timeUnit(word)
		if number == nil || !ok {
			return 0, invalidf("%s is not a time: write it like 250ms, 10s, 5min, 2h or 1day", quote(text))
		}
		sum.Add(sum, number.Mul(number, big.NewRat(int64(length), 1)))
		rest = strings.TrimSpace(rest)
	}
	nanos, ok := whole(sum, math.MaxInt64)
	if !ok || nanos == 0 {
		return 0, invalidf("%s is out of range: a time is whole nanoseconds, above zero and under 292 years", quote(text))
	}
	return time.Duration(nanos), nil
}

// splitDuration returns a time as a count of the longest unit that divides it.
func splitDuration(d time.Duration) (count int64, unit string) {
	for _, u := range timeUnits {
		if d%u.length == 0 {
			count, unit = int64(d/u.length), u.names[0]
			break
		}
	}
	if count != 1 && (unit == "day" || unit == "week") {
		unit += "s"
	}
	return count, unit
}

func formatDuration(d time.Duration) string {
	count, unit := splitDuration(d)
	return strconv.FormatInt(count, 10) + unit
}

// parseUntil reads RFC 3339, and the forms that databases export: a space for the T,
// and a zone like +0100 or +01.
func parseUntil(text string) (time.Time, error) {
	normal := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		if until, err := time.Parse("2006-01-02T15:04:05"+zone, normal); err == nil {
			return until.UTC(), checkUntil(until)
		}
	}
	return time.Time{}, invalidf("%s is not a date, time and zone: write it like 2030-01-31T18:00:00Z or 2030-01-31T19:00:00+01:00", quote(text))
}

// checkUntil keeps a time within what 64 bits of Unix nanoseconds hold.
func checkUntil(until time.Time) error {
	if !until.After(time.Unix(0, 0)) || until.UTC().Year() > 2200 {
		return invalidf("%s is out of range: the years run from 1970 to 2200; leave until out for what is to last", formatUntil(until))
	}
	return nil
}

func formatUntil(until time.Time) string { return until.UTC().Format(time.RFC3339Nano) }
