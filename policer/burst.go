package policer

import (
	"math/big"
	"strconv"
	"strings"
)

// parseBurst reads a count (20), a size (64kB) or a time (250ms).
func parseBurst(text string) (Burst, error) {
	number, unitText := cutNumber(text)
	u, isUnit := parseUnit(unitText)
	if number == nil || !isUnit || u.perSecond {
		d, err := parseDuration(text)
		if err != nil {
			return Burst{}, unreadable(text, "write a count such as 20, a size such as 64kB or a time such as 250ms")
		}
		return Burst{Time: d}, nil
	}
	switch {
	case u.measure == inBitsOrBytes:
		n := decimal(number) + u.prefix
		return Burst{}, invalidf("%s is bytes to tc and bits to most others: write %sB for bytes or %sbit for bits", quote(text), n, strings.ToLower(n))
	case u.measure == noMeasure && u.prefix == "M":
		return Burst{}, invalidf("%s does not say what it counts: write %sMB for bytes, %[2]sMpkt for packets or %[2]smin for minutes", quote(text), decimal(number))
	case u.measure == noMeasure && u.prefix != "":
		return Burst{}, invalidf("%s does not say what it counts: write %sB for bytes or %[2]spkt for packets", quote(text), decimal(number)+u.prefix)
	}
	if err := checkNotNftables(text, number, unitText, ""); err != nil {
		return Burst{}, err
	}
	count, ok := whole(u.amount(number), maxAllowance)
	if !ok || count == 0 {
		return Burst{}, invalidf("%s is out of range: a burst is a whole number of packets or bytes, from 1 to 2^60", quote(text))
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
		return formatDuration(b.Time)
	}
	return ""
}

// fits reports whether the burst is in the rate's unit. A time and the default always are.
func (b Burst) fits(r Rate) bool {
	return r.bytes && b.Packets == 0 || !r.bytes && b.Bytes == 0
}
