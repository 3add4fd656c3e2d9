// Package expect has the checks that the tests of weir's parsers share.
package expect

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/internal/input"
)

// Invalid checks for an ErrInvalid on one line that has each of the parts.
func Invalid(t testing.TB, err error, parts ...string) {
	t.Helper()
	if !errors.Is(err, input.ErrInvalid) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line of ErrInvalid with %q", err, parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
}

// Equal checks for deep equality.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// Note checks for one note that has the text, or for none if that is empty.
func Note(t testing.TB, notes []string, want string) {
	t.Helper()
	if want == "" && len(notes) > 0 || want != "" && (len(notes) != 1 || !strings.Contains(notes[0], want)) {
		t.Errorf("got notes %q, want %q", notes, want)
	}
}
