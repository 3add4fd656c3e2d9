package conformance

import (
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

// changeOverrides changes nothing else, which the kernel does in place. It reports whether the result is valid.
func (d *draw) changeOverrides(p *policer.Policy) bool {
	for i := range p.Rules {
		r := &p.Rules[i]
		if len(r.Overrides) == 0 {
			continue
		}
		j := d.IntN(len(r.Overrides))
		switch o := &r.Overrides[j]; {
		case d.chance(3):
			r.Overrides = d.withNewLimits(*r, withoutTotals(*r).Rate.InBytes()).Overrides
		case d.chance(2):
			r.Overrides = slices.Delete(r.Overrides, j, j+1)
		default:
			o.Block, o.Exempt = !o.Block, false
		}
	}
	return p.Validate() == nil
}

func TestBlockLiesOverAGroupsPlan(t *testing.T) {
	plan := func(first, second string) *policer.Policy {
		return rules(t, `per: src, rate: 1/day, burst: 1, overrides: [
			{flow: 192.0.2.1, group: A1003, burst: 5`+first+`}, {flow: 192.0.2.2, group: A1003, burst: 5`+second+`}]`)
	}
	const block = ", block: true"
	onEveryEngine(t, plan("", ""), func(t *testing.T, s *subject) {
		s.wantPasses(2, 2, frame{})
		s.change(plan(block, block))
		s.wantPasses(0, 3, frame{})
		s.change(plan(block, ""))
		s.want("drop", frame{})
		s.want("pass", frame{src: "192.0.2.2"})
		s.change(plan("", ""))
		s.wantPasses(2, 3, frame{})
		counted := s.flows("a")["a group=A1003"]
		equal(t, "packets, and excess", [2]uint64{counted.Matched.Packets, counted.Exceeded.Packets}, [2]uint64{10, 5})
	})
}

func TestAGroupsRecordGoesWithItsLastMember(t *testing.T) {
	const rule = "per: src, rate: 1/day, overrides: [{flow: 192.0.2.9, burst: 9}"
	withGroup, without := rules(t, rule+", {flow: 192.0.2.1, group: A1003, burst: 2}]"), rules(t, rule+"]")
	onEveryEngine(t, withGroup, func(_ *testing.T, s *subject) {
		s.wantPasses(2, 3, frame{})
		s.change(without)
		s.change(withGroup)
		s.wantPasses(2, 3, frame{})
	})
}

func TestANamedFlowKeepsItsRecordAndCountersThroughAFlood(t *testing.T) {
	const rule = "per: src, rate: 1/day, burst: 3, max-flows: 16, overrides: [{flow: 198.51.100.1, exempt: true}"
	onEveryEngine(t, rules(t, rule+"]"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		s.wantPasses(3, 4, frame{})
		s.change(rules(t, rule+", {flow: 192.0.2.1, burst: 3}]"))
		s.want("drop", frame{})
		s.want("pass", frame{src: "198.51.100.1"})
		for _, f := range sources(200) {
			s.passes(9, f)
		}
		s.want("drop", frame{})
		s.change(rules(t, rule+", {flow: 192.0.2.1, block: true}]"))
		s.want("drop", frame{})
		s.change(rules(t, rule+"]"))
		s.want("drop", frame{})
		flows := s.flows("a")
		equal(t, "packets", [2]uint64{flows["a src=192.0.2.1"].Matched.Packets, flows["a src=198.51.100.1"].Matched.Packets}, [2]uint64{8, 1})
	})
}

func TestRaceLosesNoCountOfAnAccount(t *testing.T) {
	for _, terms := range []string{"burst: 1000", "block: true"} {
		t.Run(terms, func(t *testing.T) {
			onEachEngineAlone(t, rules(t, "per: src, rate: 1/day, overrides: [{flow: 192.0.2.1, "+terms+"}]"), func(t *testing.T, s *subject) {
				s.race(slices.Repeat([]frame{{}}, scaled(20_000, 4000)))
				counted, rule := s.flows("a")["a src=192.0.2.1"], s.stats().Rules[0]
				equal(t, "the flow's counters", [2]policer.Count{counted.Matched, counted.Exceeded}, [2]policer.Count{rule.Matched, rule.Exceeded})
			})
		})
	}
}
