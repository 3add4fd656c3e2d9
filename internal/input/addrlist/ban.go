package addrlist

import (
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
	"github.com/weir/weir/internal/text/spelling"
)

// BanTerms are what a list of bans may say after an address.
type BanTerms struct {
	Dst   bool
	Until time.Time
}

// CutBanTerms takes "dst" and "until TIME" out of a line, if they follow its addresses.
func CutBanTerms(line string) (rest string, terms BanTerms, err error) {
	text := cutComment(line)
	if !strings.ContainsFunc(text, IsSeparator) || strings.HasPrefix(text, "{") {
		return line, terms, nil
	}
	// The dashes of a date are no reason to search for a range, which is slow.
	if strings.Contains(text, "–") || strings.Contains(text, " -") || strings.Contains(text, "- ") {
		text = joinRange(text)
	}
	first, tail := cutWord(text)
	for rest = line; ; rest = first + tail {
		remark := tail
		var word string
		word, tail = cutWord(tail)
		switch {
		case strings.EqualFold(word, "dst") && !terms.Dst:
			terms.Dst = true
		case strings.EqualFold(word, "until") && terms.Until.IsZero():
			word, tail = cutWord(tail)
			if clock, after := cutWord(tail); len(word) == len(time.DateOnly) && strings.Contains(clock, ":") {
				word, tail = word+" "+clock, after
			}
			terms.Until, err = quantity.ParseUntil(word)
			if err != nil {
				return "", terms, input.Blame("until", err)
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
	second, _ := cutWord(remark)
	// Titles, bad addresses and second ones are left to SplitLine.
	if second == "" || isAddresses(second) || !isAddresses(addresses) {
		return nil
	}
	for inText := false; ; {
		word, tail := cutWord(remark)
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
			return input.Errorf("%s is out of place: write dst and until once, right after the address", input.Quote(word))
		case near && !strings.Contains(word, "."): // A host's name may begin like a term.
			return input.Unknown("word", word, banTerms)
		case startsColumn, !strings.ContainsFunc(word, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }):
			inText = true
		default:
			return input.Errorf("unknown word %s: after its address a ban has dst, or until with a time; put # before a remark",
				input.Quote(word))
		}
	}
}
