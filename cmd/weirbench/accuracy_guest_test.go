//go:build linux && guest

package main

import (
	"strings"
	"testing"
)

func TestPoliceIsMeasuredInTheGuest(t *testing.T) {
	t.Setenv(inGuestVariable, "1")
	var out strings.Builder
	if err := measureAccuracy(&bench{out: &out, quick: true}); err != nil || !strings.Contains(out.String(), "  tc police\n") {
		t.Errorf("%v, after:\n%s", err, &out)
	}
}
