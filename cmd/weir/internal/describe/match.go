package describe

import (
	"slices"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/policer"
)

// match says which packets a rule sees.
func match(r policer.Rule) string {
	if r.Match.Not == nil {
		return selected(r)
	}
	return selected(r) + ", except " + selected(policer.Rule{Match: *r.Match.Not})
}

// selected says which packets fit a rule's match, apart from its Not.
func selected(r policer.Rule) string {
	var phrases, kinds []string
	subject := "IP packets"
	for _, k := range keys.Matches {
		value := r.Get(k.Name)
		values := join(strings.Split(value, k.Separator()), "or")
		switch {
		case value == "":
		case k.Kind == keys.Question:
			kinds = append(kinds, choose(value == "true", k.Phrase, k.Denial))
		case k.Name == "proto":
			subject = choose(unicode.IsDigit(rune(value[0])), "packets of protocol "+values, values+" packets")
		default:
			phrases = append(phrases, k.Phrase+" "+values)
		}
	}
	// All that is said of the source comes first.
	slices.SortStableFunc(phrases, func(a, b string) int { return isOfSource(b) - isOfSource(a) })
	if len(kinds) > 0 {
		phrases = append(phrases, "that "+join(kinds, "and"))
	}
	if len(phrases) == 0 {
		return "all " + subject
	}
	return subject + " " + strings.Join(phrases, " ")
}

func isOfSource(phrase string) int {
	if strings.HasPrefix(phrase, "from ") {
		return 1
	}
	return 0
}

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
