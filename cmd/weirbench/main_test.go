//go:build linux

package main

import (
	"math"
	"os"
	"strings"
	"testing"
)

// asCommandVariable makes the test binary act as weirbench, which starts itself again.
const asCommandVariable = "WEIRBENCH_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommandVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestSeveralSectionsRunApartWithTheSameFlags(t *testing.T) {
	t.Setenv(asCommandVariable, "1")
	var out strings.Builder
	b := &bench{out: &out, quick: true}
	if err := run(b, []string{"library", "library"}); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	if len(b.targets) != 0 || strings.Count(out.String(), "Engine.Judge on 4,096 packets") != 2 {
		t.Errorf("want two quick runs, both elsewhere; got %d targets here, and:\n%s", len(b.targets), &out)
	}
}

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
