//go:build linux

package main

import (
	"math"
	"strings"
	"testing"
)

// Each section checks for itself that its contenders did their job, and fails if they did not.
func TestEverySectionMeasuresItsTargets(t *testing.T) {
	for _, s := range sections {
		t.Run(s.name, func(t *testing.T) {
			if lack := s.lacks(); lack != "" {
				t.Skip("needs " + lack)
			}
			var out strings.Builder
			b := &bench{out: &out, quick: true}
			if err := run(b, []string{s.name}); err != nil {
				t.Fatalf("%v, after:\n%s", err, &out)
			}
			if len(b.targets) == 0 {
				t.Errorf("no target in:\n%s", &out)
			}
			for _, target := range b.targets {
				if math.IsNaN(target.measured) {
					t.Errorf("%s has no figure", target.what)
				}
			}
		})
	}
}

func TestRoundsArePaired(t *testing.T) {
	// The machine slows down threefold in the last round, and the first has an outlier.
	peer, weir, drop := samples{900, 300, 900}, samples{150, 150, 450}, samples{100, 100, 300}
	if got := peer.times(weir); got != 2 {
		t.Errorf("times = %v, want 2", got)
	}
	if got := weir.above(drop).median(); got != 50 {
		t.Errorf("median added cost = %v, want 50", got)
	}
}

func TestMissedTargetsAreNamed(t *testing.T) {
	var out strings.Builder
	b := &bench{out: &out}
	b.atLeast("faster", 1.49, 1.5)
	b.atMost("cheaper", 1.5, 1.5)
	b.listTargets()
	if lines := strings.Split(out.String(), "\n"); !strings.HasSuffix(lines[2], "MISSED") || !strings.HasSuffix(lines[3], "met") {
		t.Errorf("got:\n%s", &out)
	}
}
