package policer

import (
	"errors"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/text/spelling"
)

// MaxBans is how many bans an attachment or an engine holds.
const MaxBans = 1_000_000

// A Ban drops the packets from a prefix, or to it, before any rule sees them. It is no part of a
// policy, and outlasts every change of one.
type Ban struct {
	// Prefix has zeros past its length. An IPv4-mapped one means IPv4.
	Prefix netip.Prefix `json:"prefix"`
	// Dst bans the packets to the prefix, and not those from it.
	Dst bool `json:"dst"`
	// Until is when the ban ends. Zero is never.
	Until time.Time `json:"until,omitzero"`
}

// String returns the ban as a line that [Parser.ReadBans] reads, like
// "192.0.2.0/24 dst until 2030-01-31T18:00:00Z".
func (b Ban) String() string {
	text := formatPrefix(b.Prefix)
	if b.Dst {
		text += " dst"
	}
	if !b.Until.IsZero() {
		text += " until " + formatUntil(b.Until)
	}
	return text
}

// Validate says what is wrong with the ban, if anything.
func (b Ban) Validate() error {
	if err := checkPrefix(b.Prefix); err != nil {
		return err
	}
	if b.Until.UTC().Year() > 2200 {
		return invalidf("the ban of %s ends after the year 2200: give no end for a ban that lasts", formatPrefix(b.Prefix))
	}
	return nil
}

// ParseBans reads an address, a prefix or a range, as bans of sources that never end.
func ParseBans(addresses string) ([]Ban, error) {
	return appendBans(nil, strings.TrimSpace(addresses), Ban{})
}

func appendBans(bans []Ban, addresses string, terms Ban) ([]Ban, error) {
	prefixes, err := parseAddresses(addresses)
	if err != nil {
		return nil, err
	}
	for _, terms.Prefix = range prefixes {
		bans = append(bans, terms)
	}
	return bans, nil
}

// ReadBans reads a list such as a match takes from a file. After its address a line may have
// "dst", and "until" with a time, as [Ban.String] writes them. Other words there are refused, unless
// they are a comment, a score or a further column. Errors and notes call the list by
// the name. An empty list is no error, but one with text and no address is.
func (p Parser) ReadBans(list io.Reader, name string) ([]Ban, error) {
	rd := p.newReader("")
	text, err := rd.decode(list, 0)
	if errors.Is(err, errTooLarge) {
		return nil, invalidf("%s holds more than %d MiB: a list has at most 1,000,000 bans", place{file: name}, maxFileBytes>>20)
	} else if err != nil {
		return nil, invalidf("cannot read %s: %w", place{file: name}, err)
	}
	var bans []Ban
	var skipped skips
	at := place{file: name}
	for line := range strings.Lines(text) {
		at.line++
		line, terms, err := cutBanTerms(strings.TrimSpace(line))
		if err != nil {
			return nil, at.wrap(err)
		}
		// No title stands beside the terms of a ban.
		addresses, rest, err := splitListLine(line, len(bans) > 0 || terms != Ban{})
		if err == nil && addresses != "" {
			bans, err = appendBans(bans, addresses, terms)
		}
		if err == nil && len(bans) > MaxBans {
			err = invalidf("a list holds at most 1,000,000 bans: merge neighbours into shorter prefixes")
		}
		if err != nil {
			return nil, at.wrap(err)
		}
		skipped.add(at, rest)
	}
	if len(bans) == 0 && skipped.count > 0 {
		return nil, skipped.firstAt.wrap(invalidf("%s is not an address, and no line has one", quote(skipped.first)))
	}
	rd.noteSkips(skipped, "text that is not an address on", "line", "put # before a remark")
	return bans, nil
}

// cutBanTerms takes "dst" and "until TIME" out of a line, if they follow its addresses.
func cutBanTerms(line string) (rest string, terms Ban, err error) {
	text := cutComment(line)
	if !strings.ContainsFunc(text, isListSeparator) || strings.HasPrefix(text, "{") {
		return line, terms, nil
	}
	// The dashes of a date are no reason to search for a range, which is slow.
	if strings.Contains(text, "–") || strings.Contains(text, " -") || strings.Contains(text, "- ") {
		text = joinRange(text)
	}
	first, tail := cutListWord(text)
	for rest = line; ; rest = first + tail {
		remark := tail
		var word string
		switch word, tail = cutListWord(tail); {
		case strings.EqualFold(word, "dst") && !terms.Dst:
			terms.Dst = true
		case strings.EqualFold(word, "until") && terms.Until.IsZero():
			word, tail = cutListWord(tail)
			if clock, after := cutListWord(tail); len(word) == len(time.DateOnly) && strings.Contains(clock, ":") {
				word, tail = word+" "+clock, after
			}
			if terms.Until, err = parseUntil(word); err != nil {
				return "", terms, blame("until", err)
			}
		default:
			return rest, terms, checkBanRemark(first, remark)
		}
	}
}

var banTerms = []string{"dst", "until"}

// checkBanRemark refuses what follows a ban's addresses if it may be meant as one of its terms, since
// skipping that would ban the wrong side, or for ever. Scores, comments and other columns pass.
func checkBanRemark(addresses, remark string) error {
	second, _ := cutListWord(remark)
	// Titles, bad addresses and second ones are left to splitListLine.
	if second == "" || isAddresses(second) || !isAddresses(addresses) {
		return nil
	}
	for inText := false; ; {
		word, tail := cutListWord(remark)
		startsColumn := strings.Trim(remark[:len(remark)-len(tail)-len(word)], " ") != ""
		remark = tail
		if word == "" {
			return nil
		}
		if _, err := strconv.ParseFloat(strings.TrimSuffix(word, "%"), 64); err == nil || inText && !startsColumn {
			continue
		}
		term, near := spelling.Nearest(word, banTerms)
		switch {
		case strings.EqualFold(word, term):
			return invalidf("%s is out of place: write dst and until once, right after the address", quote(word))
		case near && !strings.Contains(word, "."): // A host's name may begin like a term.
			return unknown("word", word, banTerms)
		case startsColumn, !strings.ContainsFunc(word, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }):
			inText = true
		default:
			return invalidf("unknown word %s: after its address a ban has dst, or until with a time; put # before a remark", quote(word))
		}
	}
}
