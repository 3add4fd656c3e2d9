package main

import (
	"os"
	"strings"
	"testing"
)

// The mutants take too long for every change, but a change must not leave them behind unnoticed.
func TestEveryMutantStillFindsItsText(t *testing.T) {
	for _, m := range allMutants() {
		text, err := os.ReadFile("../../../" + m.path)
		if n := strings.Count(string(text), m.from); err != nil || n != 1 {
			t.Errorf("%s: %q stands %d times in %s (%v)", m.name, m.from, n, m.path, err)
		}
	}
}
