package conformance

import (
	"testing"
	"time"
)

func until(at time.Duration) string { return "until: " + epoch.Add(at).Format(time.RFC3339Nano) }

func TestLongestSourceThenLongestDestinationWins(t *testing.T) {
	p := rules(t, `per: [src, dst], rate: 1/day, burst: 1, overrides: [
		{flow: "src=10.0.0.0/8,dst=203.0.113.1", burst: 2},
		{flow: "src=10.1.0.0/16,dst=0.0.0.0/0", burst: 3},
		{flow: "src=10.1.0.0/16,dst=203.0.113.8/29", burst: 4},
		{flow: "src=10.1.1.1,dst=0.0.0.0/0", block: true},
		{flow: "src=2001:db8::/32,dst=::/0", exempt: true}]`)
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.wantPasses(1, 9, frame{})
		s.wantPasses(2, 9, frame{src: "10.0.0.1"})
		s.wantPasses(2, 9, frame{src: "10.0.0.2"})
		s.wantPasses(1, 9, frame{src: "10.0.0.1", dst: "203.0.113.2"})
		s.wantPasses(3, 9, frame{src: "10.1.0.1"})
		s.wantPasses(4, 9, frame{src: "10.1.0.1", dst: "203.0.113.9"})
		s.wantPasses(0, 9, frame{src: "10.1.1.1", dst: "203.0.113.9"})
		s.wantPasses(9, 9, frame{src: host6})
	})
}

func TestMissingBurstFollowsTheRuleAsWritten(t *testing.T) {
	for keys, want := range map[string]int{"burst: 7": 7, "burst: 500ms": 50, "start: full": 25, "algorithm: fixed-window": 100} {
		t.Run(keys, func(t *testing.T) {
			p := rules(t, "per: src, rate: 10/s, overrides: [{flow: 192.0.2.1, rate: 6000/min}], "+keys)
			onEveryEngine(t, p, func(_ *testing.T, s *subject) { s.wantPasses(want, 110, frame{}) })
		})
	}
}

func TestGroupSharesOneAllowanceAcrossFamilies(t *testing.T) {
	p := rules(t, `per: src, rate: 1/day, burst: 1, overrides: [
		{flow: [192.0.2.0/24, "2001:db8::/48"], group: ann, burst: 3}, {flow: 10.0.0.1, group: bob, burst: 3}]`)
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.want("pass", frame{})
		s.want("pass", frame{src: "192.0.2.2"})
		s.want("pass drop", frame{src: host6})
		s.wantPasses(3, 4, frame{src: "10.0.0.1"})
		equal(t, "the group's packets", s.flows("a")["a group=ann"].Matched.Packets, 4)

		// A group is known by its name, not by its place in the list.
		s.change(rules(t, `per: src, rate: 1/day, burst: 1, overrides: [
			{flow: 10.0.0.2, group: abe, burst: 3}, {flow: 10.0.0.3, group: ann, burst: 3}]`))
		s.wantPasses(3, 4, frame{src: "10.0.0.2"})
		s.want("drop", frame{src: "10.0.0.3"})
	})
}

func TestExemptOverrideFreesFromItsRuleOnly(t *testing.T) {
	p := rules(t, "per: src, rate: 1/day, burst: 1, overrides: [{flow: 192.0.2.1, exempt: true}]", "per: src, rate: 1/day, burst: 3")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) { s.wantPasses(3, 5, frame{}) })
}

func TestUntilEndsOnTimeAndUncoversTheLastingOverride(t *testing.T) {
	p := rules(t, `per: src, rate: 1/s, burst: 1, overrides: [
		{flow: 192.0.2.1, burst: 3}, {flow: 192.0.2.1, block: true, `+until(time.Minute)+`},
		{flow: 192.0.2.2, rate: 100/s, burst: 100, `+until(2*time.Minute)+`}]`)
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.want("drop", frame{})
		s.want("drop", frame{at: time.Minute - 1})
		s.wantPasses(3, 5, frame{at: time.Minute})

		s.wantPasses(100, 101, frame{src: "192.0.2.2", at: 2*time.Minute - 1})
		s.want("drop", frame{src: "192.0.2.2", at: 2*time.Minute + 500*ms})
		// The override's last nanosecond earned as much as 100 do after it.
		s.want("drop", frame{src: "192.0.2.2", at: 2*time.Minute + time.Second - 101})
		s.want("pass drop", frame{src: "192.0.2.2", at: 2*time.Minute + time.Second - 100})
	})
}

// A flow's entry remembers the way to its group, and must forget it when the override ends.
func TestAMemberLeavesItsGroupOnTime(t *testing.T) {
	p := rules(t, "per: src, rate: 1/day, burst: 2, overrides: [{flow: 192.0.2.0/24, group: ann, "+until(time.Minute)+"}]")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.wantPasses(2, 3, frame{})
		s.want("drop", frame{src: "192.0.2.2"})
		s.want("drop", frame{at: time.Minute - 1})
		s.wantPasses(2, 3, frame{at: time.Minute})
		s.wantPasses(2, 3, frame{src: "192.0.2.2", at: time.Minute})
	})
}
