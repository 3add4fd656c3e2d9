package conformance

import (
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const (
	covers     = "block: true, covers: true"
	groupOfTwo = "{flow: [192.0.2.1, 192.0.2.2], group: g, burst: 4}"
)

func withOverrides(t *testing.T, overrides string) *policer.Policy {
	return rules(t, "per: src, rate: 1/day, burst: 1, overrides: ["+overrides+"]")
}

func TestCoveringBlockHoldsOverLongerPrefixesAndEndsOnTime(t *testing.T) {
	const own = groupOfTwo + ", {flow: 192.0.2.3, exempt: true}, {flow: 192.0.2.4, burst: 2}, {flow: 192.0.3.0/24, burst: 2}"
	onEveryEngine(t, withOverrides(t, own), func(t *testing.T, s *subject) {
		s.want("pass", frame{})
		s.change(withOverrides(t, own+", {flow: 192.0.2.0/24, "+covers+", "+until(time.Minute)+"}"))
		for _, at := range []time.Duration{0, time.Minute - 1} {
			for _, src := range []string{"192.0.2.1", "192.0.2.3", "192.0.2.4", "192.0.2.5"} {
				s.want("drop", frame{src: src, at: at})
			}
			s.want("pass", frame{src: "192.0.3.1", at: at})
		}
		equal(t, "the group's refused packets", s.flows("a")["a group=g"].Exceeded.Packets, 2)
		equal(t, "the single flow's", s.flows("a")["a src=192.0.2.4"].Exceeded.Packets, 2)
		for src, want := range map[string]int{"192.0.2.1": 3, "192.0.2.3": 9, "192.0.2.4": 2, "192.0.2.5": 1} {
			s.wantPasses(want, 9, frame{src: src, at: time.Minute})
		}
	})
}

func TestCoveringAGroupBlocksPresentAndFutureMembers(t *testing.T) {
	const block = ", {flow: group=g, " + covers + "}"
	onEveryEngine(t, withOverrides(t, groupOfTwo+", {flow: 10.1.0.0/16, burst: 2}"), func(t *testing.T, s *subject) {
		s.want("pass", frame{})
		s.change(withOverrides(t, groupOfTwo+block))
		s.want("drop drop", frame{})
		s.change(withOverrides(t, groupOfTwo+block+`, {flow: 10.0.0.0/16, group: g, burst: 4}, {flow: 10.0.0.2, burst: 9},
			{flow: 10.0.0.3, group: h}, {flow: 192.0.2.2, burst: 9, `+until(time.Hour)+`}, {flow: group=g, burst: 9, `+until(time.Hour)+`}`))
		for _, src := range []string{"192.0.2.1", "192.0.2.2", "10.0.0.1", "10.0.0.2"} {
			s.want("drop", frame{src: src})
		}
		s.want("pass", frame{src: "10.0.0.3"})
		// Without members, the group keeps what it has used.
		s.change(withOverrides(t, "{flow: group=g, burst: 4}"))
		s.change(withOverrides(t, groupOfTwo))
		s.wantPasses(3, 9, frame{})
		equal(t, "the group's packets", s.flows("a")["a group=g"].Matched.Packets, 1+2+2+9)
	})
}

func TestGroupWithoutMembersLastsWhileAnOverrideNamesIt(t *testing.T) {
	policy := func(overrides string) *policer.Policy {
		return rules(t, "per: src, rate: 1/day, burst: 1, penalty: 1h, overrides: ["+overrides+"]")
	}
	for between, passes := range map[string]int{
		"{flow: group=g, burst: 4}":                           0,
		"{flow: group=g, burst: 4, " + until(time.Hour) + "}": 0,
		"{flow: group=g, " + covers + "}":                     0,
		"{flow: group=h, burst: 4}":                           4,
	} {
		t.Run(between, func(t *testing.T) {
			onEveryEngine(t, policy(groupOfTwo), func(_ *testing.T, s *subject) {
				s.wantPasses(4, 5, frame{})
				s.change(policy(between))
				s.change(policy(groupOfTwo))
				s.wantPasses(passes, 5, frame{})
				// The penalty is over, and the allowance is not back.
				s.want("drop", frame{at: 2 * time.Hour})
			})
		})
	}
}

func TestTimedGroupKeepsItsAllowanceAndCounters(t *testing.T) {
	const members = groupOfTwo + ", {flow: 192.0.2.3, group: g, burst: 4, block: true}, {flow: 192.0.2.4, group: g, burst: 4}"
	own := ", {flow: 192.0.2.4, burst: 2, " + until(time.Hour) + "}"
	onEveryEngine(t, withOverrides(t, members+own), func(t *testing.T, s *subject) {
		s.wantPasses(3, 3, frame{})
		s.change(withOverrides(t, members+own+", {flow: group=g, rate: 1/s, burst: 10, "+until(time.Minute)+"}"))
		// As at any change of rate, the bucket keeps its tokens.
		s.wantPasses(1, 9, frame{src: "192.0.2.2"})
		s.want("drop", frame{src: "192.0.2.3", at: 30 * time.Second})
		s.wantPasses(2, 9, frame{src: "192.0.2.4", at: 30 * time.Second})
		s.wantPasses(2, 2, frame{at: time.Minute - 1})
		s.wantPasses(4, 9, frame{at: time.Minute})
		equal(t, "the group's packets", s.flows("a")["a group=g"].Matched.Packets, 3+9+1+2+9)

		s.change(withOverrides(t, members+", {flow: group=g, exempt: true, "+until(2*time.Minute)+"}"))
		s.wantPasses(9, 9, frame{at: time.Minute})
		s.want("pass", frame{at: 2*time.Minute - 1})
		s.want("drop", frame{at: 2 * time.Minute})
	})
}

func protecting(t *testing.T, addresses string, p *policer.Policy) *policer.Policy {
	must(t, p.Set("protect", addresses))
	return p
}

func TestProtectedPacketsGetTheTermsUnderABlock(t *testing.T) {
	const protected = "10.0.0.1,10.1.0.1,10.2.0.1,10.3.0.1,10.4.0.1,10.5.0.1,2001:db8::1"
	p := protecting(t, protected, rules(t, "match: {src: 10.5.0.0/16}, block: true",
		`per: src, prefix4: 24, rate: 1/day, burst: 1, overrides: [{flow: 10.0.0.0/8, burst: 2},
		{flow: [10.0.0.0/24, 10.1.0.0/16], block: true}, {flow: 10.2.0.0/24, block: true, burst: 3},
		{flow: 10.3.0.0/16, group: g, burst: 4}, {flow: [group=g, 10.4.0.0/16, "2001:db8::/32"], `+covers+`}]`))
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		for network, want := range map[string]int{"10.0.0.": 2, "10.1.0.": 2, "10.2.0.": 3, "10.3.0.": 4, "10.4.0.": 2, "2001:db8::": 1} {
			// The neighbour is of the same flow, and stays blocked.
			for range want {
				s.want("drop", frame{src: network + "2"})
				s.want("pass", frame{src: network + "1"})
			}
			s.want("drop", frame{src: network + "1"})
		}
		s.want("drop", frame{src: "10.5.0.1"})
	})
}

func TestProtectSparesOnlyTheAddressThatABanNames(t *testing.T) {
	p := protecting(t, "192.0.2.1,203.0.113.1,2001:db8::1", rules(t, "per: src, rate: 1/day, burst: 9"))
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.ban(policer.Ban{Prefix: netip.MustParsePrefix("192.0.2.0/24")}, policer.Ban{Prefix: netip.MustParsePrefix("2001:db8::/64")},
			policer.Ban{Prefix: netip.MustParsePrefix("203.0.113.0/24"), Dst: true})
		s.want("pass", frame{src: "192.0.2.1", dst: "203.0.113.1"})
		s.want("drop", frame{src: "192.0.2.2", dst: "203.0.113.1"})
		s.want("drop", frame{src: "192.0.2.1", dst: "203.0.113.2"})
		s.want("pass", frame{src: "2001:db8::1"})
		s.want("drop", frame{src: "2001:db8::2"})
	})
}

func TestProtectedPacketsEarnNoPenaltyAndEndTheirFlows(t *testing.T) {
	p := protecting(t, "192.0.2.1", rules(t, "per: src, prefix4: 24, rate: 1/s, burst: 2, penalty: 1h"))
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		neighbour := func(at time.Duration) frame { return frame{src: "192.0.2.2", at: at} }
		s.want("pass pass drop drop", frame{})
		s.want("pass drop", neighbour(time.Second))
		// The penalty ends, and the flow has only what it has earned.
		s.want("pass drop", frame{at: 2 * time.Second})
		s.want("drop drop", neighbour(2*time.Second))
		s.want("pass drop", neighbour(3*time.Second))
		equal(t, "penalties", s.stats().Rules[0].Penalties, 1)
		s.want("pass pass drop", neighbour(2*time.Minute))
		equal(t, "penalties after a rest", s.stats().Rules[0].Penalties, 2)
	})
}
