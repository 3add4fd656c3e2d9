package policer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/text/spelling"
	"github.com/weir/weir/internal/text/terminal"
)

// ErrInvalid matches, by [errors.Is], every error about a wrong policy, key, unit or flow
// name, and about a policy's file that cannot be read.
var ErrInvalid = errors.New("invalid policy")

// invalidError is ErrInvalid without its words.
type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{e.error, ErrInvalid} }

func invalidf(format string, args ...any) error {
	return invalidError{fmt.Errorf(format, args...)}
}

// quote shows a user's text on one short line.
func quote(text string) string {
	const maxRunes = 120
	if quoted := fmt.Sprintf("%.*q", maxRunes, text); quoted != fmt.Sprintf("%.*q", maxRunes+1, text) {
		return quoted + "..."
	}
	return strconv.Quote(text)
}

// unknown reports a word that is none of the known ones, and offers the nearest if it is near.
func unknown(kind, word string, known []string) error {
	nearest, near := spelling.Nearest(word, known)
	if !near {
		return invalidf("unknown %s %s: give one of %s", kind, quote(word), strings.Join(known, ", "))
	}
	return invalidf("unknown %s %s: did you mean %q?", kind, quote(word), nearest)
}

// A place is where something was written. The zero place is nowhere.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return terminal.Escape(p.file)
	}
	return strings.TrimSpace(fmt.Sprintf("%s line %d", terminal.Escape(p.file), p.line))
}

// wrap puts the place before an error.
func (p place) wrap(err error) error {
	if err == nil || p == (place{}) {
		return err
	}
	return fmt.Errorf("%s: %w", p, err)
}

// blame names a key before an error in its value.
func blame(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
