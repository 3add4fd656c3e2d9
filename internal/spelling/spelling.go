// Package spelling finds the word that a user probably meant.
package spelling

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that takes the fewest edits to reach, and whether it is near
// enough to be a slip. A word that was cut short or run on is near.
func Nearest(word string, known []string) (nearest string, near bool) {
	word = fmt.Sprintf("%.64s", strings.ToLower(word))
	least := 0
	for _, candidate := range known {
		edits := levenshtein.ComputeDistance(word, candidate)
		if len(word) > 2 && (strings.HasPrefix(candidate, word) || strings.HasPrefix(word, candidate)) {
			edits = min(edits, 2)
		}
		if nearest == "" || edits < least {
			nearest, least = candidate, edits
		}
	}
	return nearest, nearest != "" && least <= max(2, len(word)/3)
}
