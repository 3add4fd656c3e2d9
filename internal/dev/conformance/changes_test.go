package conformance

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func TestNewRateHoldsAtOnce(t *testing.T) {
	at := func(rate string) *policer.Policy { return rules(t, "per: src, burst: 5, rate: "+rate) }
	onEveryEngine(t, at("100/s"), func(t *testing.T, s *subject) {
		s.wantPasses(5, 6, frame{})
		var now time.Duration
		passedInASecond := func() (passed int) {
			for range 1000 {
				now += ms
				passed += s.passes(2, frame{at: now})
			}
			return passed
		}
		equal(t, "passed at 100/s", passedInASecond(), 100)
		s.change(at("10/s"))
		equal(t, "passed at 10/s", passedInASecond(), 10)
		s.change(at("1000/s"))
		equal(t, "passed at 1000/s", passedInASecond(), 1000)
	})
}

func TestChangeKeepsFlowsUnlessTheirMeaningChanged(t *testing.T) {
	const window = "rate: 2/s, algorithm: sliding-window"
	for name, c := range map[string]struct {
		from, to string
		passed   int
	}{
		"nothing":      {"per: src, rate: 2/s, burst: 2", "per: src, rate: 2/s, burst: 2", 0},
		"larger burst": {"per: src, rate: 2/s, burst: 2", "per: src, rate: 2/s, burst: 9", 0},
		"match":        {"per: all, rate: 2/s, burst: 2", "per: all, rate: 2/s, burst: 2, match: {proto: udp}", 0},
		"window rate":  {"per: src, " + window, "per: src, rate: 3/s, algorithm: sliding-window", 1},
		"key":          {"per: src, " + window, "per: dst, " + window, 2},
		"prefix":       {"per: src, " + window, "per: src, prefix4: 31, " + window, 2},
		"unit":         {"per: src, rate: 2/s, burst: 2", "per: src, rate: 2kB/s, burst: 2kB", 2},
		"algorithm":    {"per: all, " + window, "per: all, rate: 2/s, algorithm: fixed-window", 2},
		"window":       {"per: src, " + window, "per: src, window: 2s, " + window, 4},
		"slots":        {"per: src, " + window, "per: src, slots: 2, " + window, 2},
		"max-flows":    {"per: src, " + window, "per: src, max-flows: 100, " + window, 0},
		"penalty":      {"per: src, rate: 2/s, burst: 2", "per: src, rate: 2/s, burst: 2, penalty: 1m", 0},
		"no penalty":   {"per: all, penalty: 1m, penalty-after: 9, " + window, "per: all, " + window, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, c.from), func(t *testing.T, s *subject) {
				s.wantPasses(2, 5, frame{size: 1000})
				s.change(rules(t, c.to))
				s.wantPasses(c.passed, 5, frame{size: 1000})
				equal(t, "matched", s.stats().Rules[0].Matched.Packets, 10)
			})
		})
	}
}

// Rules with and without a lane make their tables in different ways, and a rule may come to have or lose one.
func TestFlowsOutliveAPolicyGrowingAndShrinking(t *testing.T) {
	var each []string
	for i := range 12 {
		each = append(each, "rate: 1/day, burst: 1, action: count, per: "+[]string{"src, max-flows: 16", "all"}[i%2])
	}
	all := rules(t, each...)
	only := func(indexes ...int) *policer.Policy {
		p := &policer.Policy{}
		for _, i := range indexes {
			p.Rules = append(p.Rules, all.Rules[i])
		}
		return p
	}
	onEveryEngine(t, only(0, 1), func(t *testing.T, s *subject) {
		s.send(frame{})
		for _, p := range []*policer.Policy{only(11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), only(2, 3, 0), all, only(3, 11)} {
			s.change(p)
			s.send(frame{})
			for _, r := range s.stats().Rules {
				equal(t, "packets within the one allowance of "+r.Name, r.Matched.Packets-r.Exceeded.Packets, 1)
			}
		}
	})
}

func TestOldDebtHoldsNoLongerThanTheNewAllowanceTakes(t *testing.T) {
	for keys, holds := range map[string]time.Duration{
		"burst: 1s":                           time.Second,
		"algorithm: fixed-window":             time.Second,
		"algorithm: sliding-window, slots: 4": time.Second,
		"algorithm: sliding-window":           2 * time.Second,
	} {
		t.Run(keys, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, rate: 10/s, "+keys), func(t *testing.T, s *subject) {
				s.want("pass drop", aggregate(0))
				s.change(rules(t, "per: src, rate: 2/s, "+keys))
				s.want("drop", frame{})
				s.want("pass pass drop", frame{at: holds})
			})
		})
	}
}

func TestRulesAreKnownByName(t *testing.T) {
	three := rules(t, "per: src, rate: 1/day, burst: 3", "per: all, rate: 1/day, burst: 4", "match: {dport: 9}, block: true")
	a, b, c := three.Rules[0], three.Rules[1], three.Rules[2]
	of := func(rules ...policer.Rule) *policer.Policy { return &policer.Policy{Rules: rules} }
	onEveryEngine(t, of(a, b), func(t *testing.T, s *subject) {
		s.want("pass pass", frame{})
		s.change(of(c, b, a))
		s.want("pass drop", frame{})
		s.change(of(b))
		s.want("pass drop", frame{})
		s.change(of(a))
		s.wantPasses(3, 4, frame{})
		equal(t, "matched since the rule came back", s.stats().Rules[0].Matched.Packets, 4)
	})
}

func TestFailedChangeLeavesTheOldPolicy(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/day, burst: 2"), func(t *testing.T, s *subject) {
		s.want("pass", frame{})
		refusal := errors.New("refused")
		for want, returned := range map[error]error{refusal: refusal, policer.ErrInvalid: nil} {
			err := s.engine.Update(func(p *policer.Policy) error {
				p.Monitor, p.Rules[0].Exempt, p.Rules[0].Block = true, true, true
				return returned
			})
			if !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
		s.want("pass drop", frame{})
	})
}

func TestReset(t *testing.T) {
	p := rules(t,
		"match: {dport: 0}, per: src, rate: 1/day, burst: 1, overrides: [{flow: 10.0.0.1, group: ann}]",
		"match: {dport: 1}, per: all, rate: 1/day, burst: 1")
	senders := []frame{{}, {src: host6}, {src: "10.0.0.1"}, {dport: 1}}
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		wantPassed := func(each ...int) {
			t.Helper()
			for i, f := range senders {
				s.wantPasses(each[i], 2, f)
			}
		}
		flow, err := policer.Rule{Per: policer.PerSrc}.ParseFlow(host6)
		must(t, err)
		wantPassed(1, 1, 1, 1)
		s.reset("a", flow)
		wantPassed(0, 1, 0, 0)
		s.reset("a", policer.Flow{Group: "ann"})
		wantPassed(0, 0, 1, 0)
		s.reset("a")
		wantPassed(1, 1, 1, 0)
		s.reset("")
		wantPassed(1, 1, 1, 1)
		if s.engine.Reset("unknown") == nil {
			t.Error("an unknown rule was reset")
		}
	})
}

func TestFlowsListsEachWithItsCounters(t *testing.T) {
	p := rules(t, "per: flow, rate: 1/day, burst: 2", "per: [src, vlan], prefix4: 24, prefix6: 64, rate: 1/day, burst: 9")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.wantPasses(2, 5, frame{sport: 1, dport: 2, vlans: []uint16{7}})
		s.wantPasses(1, 1, frame{src: host6, proto: tcp, size: 300})
		got := map[string][2]policer.Count{}
		for name, f := range s.flows("") {
			got[name] = [2]policer.Count{f.Matched, f.Exceeded}
		}
		five, three, one := policer.Count{Packets: 5, Bytes: 500}, policer.Count{Packets: 3, Bytes: 300}, policer.Count{Packets: 1, Bytes: 300}
		equal(t, "flows", got, map[string][2]policer.Count{
			"a src=192.0.2.1,dst=203.0.113.1,proto=udp,sport=1,dport=2":        {five, three},
			"a src=2001:db8::1,dst=2001:db8:ffff::1,proto=tcp,sport=0,dport=0": {one},
			"b src=192.0.2.0/24,vlan=7":                                        {five},
			"b src=2001:db8::/64,vlan=0":                                       {one},
		})
		equal(t, "flows of one rule", len(s.flows("b")), 2)
	})
}

func TestAShortOverrideRefundsNothingOfAQuota(t *testing.T) {
	for _, algorithm := range []string{"fixed-window", "sliding-window", "sliding-window, slots: 4", "token-bucket, burst: 1day"} {
		quota := "per: src, rate: 100/day, algorithm: " + algorithm
		t.Run(algorithm, func(t *testing.T) {
			onEveryEngine(t, rules(t, quota), func(t *testing.T, s *subject) {
				s.wantPasses(100, 101, frame{})
				for now := time.Duration(0); now < 9*time.Second; now += 3 * time.Second {
					s.change(rules(t, quota+", overrides: [{flow: 192.0.2.1, rate: 5/day, "+until(now+2*time.Second)+"}]"))
					s.wantPasses(0, 10, frame{at: now + time.Second})
					s.wantPasses(0, 100, frame{at: now + 3*time.Second})
				}
				s.wantPasses(100, 101, frame{at: 49 * time.Hour})
			})
		})
	}
}

func TestChangesOfRateLoseNoPartOfAToken(t *testing.T) {
	at := func(change int) *policer.Policy {
		return rules(t, fmt.Sprintf("per: src, burst: 1, rate: %d/s", 1+change%2))
	}
	seconds := scaled(8, 2)
	onEveryEngine(t, at(0), func(t *testing.T, s *subject) {
		passed, changes := 0, 0
		for now := time.Duration(0); now < time.Duration(seconds)*time.Second; now += 20 * ms {
			if due := int(3 * now / time.Second); due > changes {
				changes = due
				s.change(at(changes))
			}
			passed += s.passes(1, frame{at: now})
		}
		// The first token, and then 1.5 a second.
		if passed < seconds*3/2 || passed > 1+seconds*3/2 {
			t.Errorf("%d packets passed in %d s", passed, seconds)
		}
	})
}

// Hundreds of limits come and go, so that the ids of those that no flow refers to are used again.
func TestAnIdleFlowsLimitOutlivesManyOthers(t *testing.T) {
	withRates := func(first int) *policer.Policy {
		var overrides []string
		for i := range 300 {
			overrides = append(overrides, fmt.Sprintf("{flow: %s, rate: %d/s}", source(i), first+i))
		}
		return rules(t, fmt.Sprintf("per: src, rate: %d/day, burst: 9, overrides: [%s]", first, strings.Join(overrides, ", ")))
	}
	onEveryEngine(t, withRates(1), func(_ *testing.T, s *subject) {
		s.wantPasses(4, 4, frame{})
		for first := 1000; first <= 4000; first += 1000 {
			s.change(withRates(first))
		}
		s.wantPasses(5, 9, frame{})
	})
}
