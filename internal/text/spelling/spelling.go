// Package spelling finds the word that a user probably meant.
package spelling

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that takes the fewest edits to reach, and whether it is near
// enough to be a slip. A word that was jumbled, cut short or run on is near.
func Nearest(word string, known []string) (nearest string, near bool) {
	word = fmt.Sprintf("%.64s", strings.ToLower(word))
	letters, least := utf8.RuneCountInString(word), 0
	for _, candidate := range known {
		edits := levenshtein.ComputeDistance(word, candidate)
		slip := edits <= max(2, letters/3) && 2*edits < letters
		if letters > 2 && isRelated(word, candidate) {
			edits, slip = min(edits, 2), true
		}
		if nearest == "" || edits < least || edits == least && slip && !near {
			nearest, least, near = candidate, edits, slip
		}
	}
	return nearest, near
}

func isRelated(word, known string) bool {
	a, b := []rune(word), []rune(known)
	slices.Sort(a)
	slices.Sort(b)
	return slices.Equal(a, b) || strings.HasPrefix(known, word) || strings.HasPrefix(word, known) || strings.HasSuffix(known, "-"+word)
}
