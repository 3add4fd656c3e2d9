package conformance

import (
	"testing"
	"time"
)

func TestFlowsOnRecordOutlastANewTable(t *testing.T) {
	const rule = "per: src, rate: 2/s, new-flows: 1/s"
	for name, c := range map[string]struct {
		keys string
		// passed is what a regular client that has used one of its two packets gets.
		passed int
	}{
		"more flows": {"burst: 2, max-flows: 200000", 1}, "fewer flows": {"burst: 2, max-flows: 32", 1},
		"penalty": {"burst: 2, penalty: 1m", 1}, "algorithm": {"algorithm: fixed-window", 2},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, rule+", burst: 2"), func(t *testing.T, s *subject) {
				const regulars, now = 12, time.Minute
				for n := range regulars {
					s.want("pass", stranger(n, time.Duration(n)*time.Second))
				}
				equal(t, "regulars before", s.strangersPass(0, regulars, now), regulars)
				s.change(rules(t, rule+", "+c.keys))
				equal(t, "of a flood", s.strangersPass(1000, 50, now), 5)
				for n := range regulars {
					s.wantPasses(c.passed, 3, stranger(n, now))
				}
			})
		})
	}
}

func TestPenaltiesOutlastANewTableAndEndWithTheKey(t *testing.T) {
	const named = "per: src, rate: 2/s, overrides: [{flow: 10.0.0.1, rate: 3/s}, {flow: 10.0.0.2, group: g}], "
	for name, c := range map[string]struct{ from, to, verdict string }{
		"max-flows":             {named, named + "penalty: 1m, max-flows: 16", "drop"},
		"algorithm":             {named, named + "penalty: 1m, algorithm: sliding-window, slots: 4", "drop"},
		"per all":               {"per: all, rate: 2/s, ", "per: all, rate: 2/s, penalty: 1m, algorithm: fixed-window", "drop"},
		"removed":               {named, named + "max-flows: 16", "pass"},
		"removed from a window": {named + "algorithm: fixed-window, ", named + "algorithm: fixed-window", "pass"},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, c.from+"penalty: 1m"), func(t *testing.T, s *subject) {
				for n := range 3 {
					s.passes(9, stranger(n, 0))
				}
				s.change(rules(t, c.to))
				var longest time.Duration
				for _, f := range s.flows("a") {
					longest = max(longest, f.PenaltyLeft)
				}
				equal(t, "some flow has time left", longest > 0, c.verdict == "drop")
				for n := range 3 {
					s.want(c.verdict, stranger(n, time.Minute-1))
				}
				s.want("pass", stranger(0, time.Minute))
				s.want("pass", stranger(2, time.Minute))
			})
		})
	}
}

func TestASmallerTableKeepsThePenalizedAndThoseWhoCameBack(t *testing.T) {
	const rule = "per: src, rate: 10/s, burst: 2, penalty: 1h, new-flows: 10000/s"
	onEveryEngine(t, rules(t, rule), func(t *testing.T, s *subject) {
		s.withoutOracle()
		s.wantPasses(2, 3, stranger(0, 0))
		for range 2 {
			equal(t, "regulars", s.strangersPass(1, 20, 0), 20)
		}
		equal(t, "seen once", s.strangersPass(1000, 300, time.Second), 300)
		s.change(rules(t, "per: src, rate: 10/s, burst: 2, penalty: 1h, new-flows: 1/day, max-flows: 16"))
		equal(t, "flows", len(s.flows("")), 31)
		s.strangersPass(2000, 9, 2*time.Second)
		s.want("drop", stranger(0, 2*time.Second))
		equal(t, "regulars", s.strangersPass(1, 20, 2*time.Second), 20)
	})
}
