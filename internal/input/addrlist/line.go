package addrlist

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/input"
)

var (
	// meantAsAddress tells a mistyped first address from a title: by its dots or colons, by the
	// [.] of a threat report, or as the long number that a spreadsheet has made of it.
	meantAsAddress = regexp.MustCompile(`\d\.\d+\.\d+\.\d|^\d+\.\d|^\S+\.\S+$|::|^[[:xdigit:]]+:\w|^"?[\d.,]{7}|\d[\[(][.:][\])]`)
	// shortRangeEnd finds what may be the last numbers of a range's end, apart from its first address.
	shortRangeEnd = regexp.MustCompile(`^(?:-|–|—|\.\.|~|to)\s*(\d{1,3}(?:\.\d+)*)(?:$|[\s,;"|])`)
	// meantAsExtent finds a prefix length or a range's end that a stray space has parted from its address.
	meantAsExtent = regexp.MustCompile(`^(/($|[^/])|-\d)`)
	// namedRange finds a line in PeerGuardian's format: any name, a colon, and a range.
	namedRange = regexp.MustCompile(`^([^#;].*?):\s*((?:\d+\.){3}\d+)\s*-\s*((?:\d+\.){3}\d+)"?\s*(?:$|#)`)
	// semicolonComment finds a comment as Spamhaus writes it. With no space before it, a semicolon parts columns.
	semicolonComment = regexp.MustCompile(`(^|\s);`)
	// spacedRange finds the two ends of a range with spaces around its dash.
	spacedRange = regexp.MustCompile(`^("?[[:xdigit:].:]+)\s*[-–]\s*([[:xdigit:]]*[.:])`)
	// paddingZeros finds the zeros that make each number of an IPv4 address three digits long.
	paddingZeros = regexp.MustCompile(`(^|\.)0{1,2}(\d)`)
)

// SplitLine returns the addresses that a line names, and whatever else it holds but comments.
// A title may stand only above the first address.
func SplitLine(line string, belowAddress bool) (addresses, rest string, err error) {
	if strings.HasPrefix(line, "{") {
		return splitJSONLine(line)
	}
	if first, _ := cutWord(line); input.IsErrorValue(first) {
		return "", "", input.ErrorValue(first)
	}
	if span, ok := cutNamedRange(line); ok {
		return span, "", nil
	}
	line = cutComment(line)
	if strings.ContainsAny(line, "-–") {
		line = joinRange(line)
	}
	first, tail := cutWord(line)
	switch {
	case first == "":
		return "", "", nil
	case !belowAddress && !meantAsAddress.MatchString(line):
		return "", line, nil
	case tail == "":
		return first, "", nil
	}
	if prefix, rest, ok := cutNetblock(first, tail); ok {
		return prefix, rest, nil
	}
	rest = strings.TrimFunc(tail, IsSeparator)
	if err := checkRemark(line, first, rest); err != nil {
		return "", "", err
	}
	return first, rest, nil
}

// CheckLineEnd refuses a file's last line if it stops, with no line end, at a prefix that has bits set past its length.
// That is what a writer that dies leaves of 2001:db8:bad::/48, and a /4 would take in far more than was meant.
func CheckLineEnd(line, addresses string) error {
	if addresses == "" || !strings.HasSuffix(line, addresses) {
		return nil
	}
	address, _, _ := strings.Cut(addresses, "/")
	prefix, err := ParsePrefix(addresses)
	if written, _ := netip.ParseAddr(address); err == nil && written != prefix.Addr() {
		return input.Errorf("%s has bits set past its length and no line end, so it is probably cut off: "+
			"if you mean %s, write that, or end the line", input.Quote(addresses), prefix)
	}
	return nil
}

func cutComment(line string) string {
	line, _, _ = strings.Cut(line, "#")
	if strings.Contains(line, ";") {
		line = semicolonComment.Split(line, 2)[0]
	}
	return strings.TrimSpace(line)
}

// cutNamedRange reads a line like "Some org:192.0.2.1-192.0.2.2".
func cutNamedRange(line string) (span string, ok bool) {
	if !strings.Contains(line, ":") || !strings.Contains(line, "-") {
		return "", false
	}
	// An entry with a remark is not a name, nor is the start of an IPv6 address.
	first, _ := cutWord(line)
	first, _, _ = strings.Cut(first, "-")
	if IsPrefix(first) {
		return "", false
	}
	found := namedRange.FindStringSubmatch(line)
	if found == nil {
		return "", false
	}
	return found[2] + "-" + found[3], true
}

// joinRange takes out the spaces around the dash of a range that starts the line.
func joinRange(line string) string {
	joined := spacedRange.ReplaceAllString(line, "$1-$2")
	word, _ := cutWord(joined)
	if first, last, _ := strings.Cut(word, "-"); IsPrefix(first) && IsPrefix(last) {
		return joined
	}
	return line
}

// splitJSONLine reads a line of JSON as Spamhaus publishes it, whose last line describes the list.
func splitJSONLine(line string) (addresses, rest string, err error) {
	var record struct {
		CIDR string `json:"cidr"`
		Type string `json:"type"`
	}
	switch err := json.Unmarshal([]byte(line), &record); {
	case err == nil && record.CIDR != "":
		return record.CIDR, "", nil
	case err == nil && record.Type == "metadata":
		return "", line, nil
	}
	return "", "", input.Errorf(`%s cannot be read: a list in JSON has one object a line, like {"cidr":"192.0.2.0/24"}`, input.Quote(line))
}

// cutNetblock reads DShield's three columns: a prefix's first address, its last, and its length.
// As they confirm each other, zeros that pad their numbers cannot be meant as octal.
func cutNetblock(first, tail string) (prefix, rest string, ok bool) {
	last, tail := cutWord(tail)
	length, tail := cutWord(tail)
	if _, err := strconv.Atoi(length); err != nil {
		return "", "", false
	}
	first, last = paddingZeros.ReplaceAllString(first, "$1$2"), paddingZeros.ReplaceAllString(last, "$1$2")
	covering, err := Parse(first + "-" + last)
	if err != nil || len(covering) != 1 || strconv.Itoa(covering[0].Bits()) != length {
		return "", "", false
	}
	return covering[0].String(), strings.TrimFunc(tail, IsSeparator), true
}

// checkRemark refuses a line on which what follows the first word may be meant as more than a remark.
func checkRemark(line, first, remark string) error {
	const advice = "write one address, prefix or range a line, like 192.0.2.0/24 or 192.0.2.10-192.0.2.20, and # before a remark"
	_, err := Parse(first)
	for word := range strings.FieldsFuncSeq(remark, IsSeparator) {
		switch {
		case !strings.ContainsAny(word, ".:") || !isAddresses(word):
		case err != nil:
			return input.Errorf("%s stands before the address %s: put the addresses in the first column", input.Quote(first), word)
		default:
			return input.Errorf("%s follows the address in %s: %s", input.Quote(word), input.Quote(line), advice)
		}
	}
	word, _ := cutWord(remark)
	if err == nil && (meantAsExtent.MatchString(remark) || mayEndRange(first, remark) || mayBeLength(first, word)) {
		return input.Errorf("%s follows the address in %s: %s", input.Quote(remark), input.Quote(line), advice)
	}
	return err
}

// mayEndRange reports whether a remark like "- 20" could end a range that starts at the address.
// A count or a date that gives no later address cannot.
func mayEndRange(address, remark string) bool {
	found := shortRangeEnd.FindStringSubmatch(remark)
	first, err := netip.ParseAddr(address)
	if found == nil || err != nil {
		return false
	}
	numbers, end := strings.Split(address, "."), strings.Split(found[1], ".")
	if !first.Is4() || len(end) >= len(numbers) {
		return true
	}
	last, err := netip.ParseAddr(strings.Join(append(numbers[:len(numbers)-len(end)], end...), "."))
	return err == nil && first.Less(last)
}

// mayBeLength reports whether a number after an address could be a prefix's length, and not only
// a score: that takes an address with zeros past that length.
func mayBeLength(address, number string) bool {
	prefix, err := netip.ParsePrefix(address + "/" + number)
	return err == nil && prefix == prefix.Masked() && !prefix.IsSingleIP()
}

func cutWord(text string) (word, tail string) {
	text = strings.TrimLeftFunc(text, IsSeparator)
	if end := strings.IndexFunc(text, IsSeparator); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

// IsSeparator reports whether the character parts the words of a line.
func IsSeparator(r rune) bool {
	return unicode.IsSpace(r) || r == '"' || r == ',' || r == ';' || r == '|'
}
