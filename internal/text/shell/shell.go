// Package shell writes the commands that messages ask an operator to paste.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w.@=:/,+-]+$`)

// Word quotes text, such as an interface's name, if it holds anything that a shell would act on.
func Word(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
