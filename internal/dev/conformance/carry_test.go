package conformance

import (
	"testing"
	"time"

	"github.com/weir/weir/policer"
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

func TestAnotherPrefixLengthKeepsTheOtherFamilyAndGroups(t *testing.T) {
	const rule = `per: src, rate: 1/day, burst: 3, penalty: 1h, new-flows: 1/day, overrides: [
		{flow: 10.0.0.3, burst: 4}, {flow: "2001:db8:9::/48", group: g, burst: 3}, {flow: "2001:db8:3::", burst: 4}], prefix6: `
	for name, c := range map[string]struct {
		bits string
		// passed is what an IPv6 client that was on record gets.
		passed int
	}{"shorter": {"56", 3}, "longer": {"128", 0}} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, rule+"64"), func(t *testing.T, s *subject) {
				for _, source := range []string{"10.0.0.1", "10.0.0.3", "2001:db8:1::", "2001:db8:3::", "2001:db8:9::"} {
					s.want("pass", frame{src: source})
				}
				s.wantPasses(3, 4, frame{src: "10.0.0.2"})
				equal(t, "strangers before", s.strangersPass(1000, 9, 0), 2)
				s.change(rules(t, rule+c.bits))
				equal(t, "penalty", s.flows("a")["a src=10.0.0.2"].PenaltyLeft, time.Hour)
				s.wantPasses(2, 5, frame{src: "10.0.0.1"})
				s.wantPasses(3, 5, frame{src: "10.0.0.3"})
				s.wantPasses(2, 5, frame{src: "2001:db8:9::"})
				s.wantPasses(4, 5, frame{src: "2001:db8:3::"})
				s.wantPasses(c.passed, 5, frame{src: "2001:db8:1::"})
			})
		})
	}
}

func TestAnotherPrefixLengthMergesPenaltiesOrEndsThem(t *testing.T) {
	const rule = `per: "src,dst", rate: 1/s, penalty: 1m, `
	const named = `, overrides: [{flow: "src=10.0.1.0,dst=10.9.9.9", rate: 2/s}]`
	for name, c := range map[string]struct{ keys, verdict string }{
		"shorter":               {"prefix4: 24", "drop"},
		"shorter and named":     {"prefix4: 24" + named, "drop"},
		"shorter with a window": {"prefix4: 24, algorithm: fixed-window", "drop"},
		"longer":                {"prefix4: 32" + named, "pass"},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, rule+"prefix4: 31"+named), func(_ *testing.T, s *subject) {
				sent := func(source string, at time.Duration) frame { return frame{src: source, dst: "10.9.9.9", at: at} }
				for n, sources := range [][]string{{"10.0.0.2", "10.0.1.2", "10.0.2.0"}, {"10.0.0.0", "10.0.1.0", "10.0.2.2"}} {
					for _, source := range sources {
						s.passes(9, sent(source, time.Duration(n)*time.Second))
					}
				}
				s.change(rules(t, rule+c.keys))
				for _, source := range []string{"10.0.0.0", "10.0.1.0", "10.0.2.0"} {
					s.want(c.verdict, sent(source, time.Minute+time.Second-1))
				}
				s.want("pass", sent("10.0.0.9", time.Minute+time.Second))
			})
		})
	}
}

func TestAnotherPrefixLengthEqualsTheOracle(t *testing.T) {
	forSeeds(t, 2, func(t *testing.T, seed int) *subject {
		d := newDraw(seed, 201)
		p := d.policy(1)
		for p.Rules[0].Per&(policer.PerSrc|policer.PerDst) == 0 {
			p = d.policy(1)
		}
		p.Rules[0].Match = policer.Match{}
		s := inGo.start(t, p)
		for range 3 {
			d.traffic(s, scaled(100, 50))
			p = p.Clone()
			r := &p.Rules[0]
			r.Prefix4, r.Prefix6 = oneOf(d, 24, 32), oneOf(d, 64, 128)
			if p.Validate() != nil || d.chance(3) {
				*r = d.withNewLimits(*r, withoutTotals(*r).Rate.InBytes())
			}
			s.change(p)
		}
		d.traffic(s, scaled(100, 50))
		return s
	})
}
