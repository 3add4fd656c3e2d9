//go:build linux && guest

package main

import (
	"strings"
	"testing"
)

func TestHTBIsMeasuredInTheGuest(t *testing.T) {
	t.Setenv(inGuestVariable, "1")
	var out strings.Builder
	if err := measureSharing(&bench{out: &out, quick: true}); err != nil || !strings.Contains(out.String(), htb.name) {
		t.Errorf("%v, after:\n%s", err, &out)
	}
}
