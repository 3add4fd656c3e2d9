package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

// holders are the ways to give the default frame's flow a rate. The kernel changes overrides in place.
var holders = map[string]string{
	"rule":     "per: src, rate: %s",
	"flow":     "per: src, rate: 9/s, overrides: [{flow: 192.0.2.1, rate: %s}]",
	"prefix":   "per: src, rate: 9/s, overrides: [{flow: 192.0.2.0/24, rate: %s}]",
	"group":    "per: src, rate: 9/s, overrides: [{flow: [192.0.2.1, 192.0.2.2], group: ann, rate: %s}]",
	"for time": "per: src, rate: 9/s, overrides: [{flow: 192.0.2.1, rate: %s, " + until(99*time.Hour) + "}]",
}

// changeAt moves the clock with a frame that no rule sees.
func (s *subject) changeAt(at time.Duration, p *policer.Policy) {
	s.t.Helper()
	s.send(frame{at: at, arp: true})
	s.change(p)
}

func TestAnIdleFlowEarnsUnderEachLimitInTurn(t *testing.T) {
	for name, keys := range holders {
		policy := func(rate string, other int) *policer.Policy {
			return rules(t, "burst: 10, "+fmt.Sprintf(keys, rate), fmt.Sprintf("per: all, match: {dport: 9}, rate: %d/s", other))
		}
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, policy("1/day", 1), func(_ *testing.T, s *subject) {
				s.wantPasses(10, 11, frame{})
				s.change(policy("1/min", 1))
				s.changeAt(time.Hour, policy("1/min", 2))
				s.wantPasses(10, 11, frame{at: time.Hour})

				// Nothing for an hour, 3 in three minutes, 4 in two, and back to where it began.
				s.change(policy("1/day", 2))
				s.wantPasses(0, 1, frame{at: time.Hour})
				s.changeAt(2*time.Hour, policy("1/min", 2))
				s.changeAt(2*time.Hour+3*time.Minute, policy("2/min", 2))
				s.changeAt(2*time.Hour+5*time.Minute, policy("1/day", 3))
				s.wantPasses(7, 11, frame{at: 3 * time.Hour})
			})
		})
	}
}

func TestAnIdleFlowEarnsFromWhenItsOverrideCameOrWent(t *testing.T) {
	for _, flow := range []string{"192.0.2.1", "192.0.2.0/24"} {
		policy := func(other int, overrides string) *policer.Policy {
			return rules(t, "per: src, burst: 10, rate: 1/min, overrides: [{flow: 10.0.0.0/24, rate: 1/s}, "+overrides+"]",
				fmt.Sprintf("per: all, match: {dport: 9}, rate: %d/s", other))
		}
		slow := "{flow: " + flow + ", rate: 1/day}"
		t.Run(flow, func(t *testing.T) {
			onEveryEngine(t, policy(1, slow), func(_ *testing.T, s *subject) {
				s.wantPasses(10, 11, frame{})
				s.changeAt(time.Hour, policy(1, ""))
				s.changeAt(time.Hour+2*time.Minute, policy(2, ""))
				s.changeAt(time.Hour+3*time.Minute, policy(2, "{flow: "+flow+", block: true, "+until(time.Hour+4*time.Minute)+"}"))
				s.wantPasses(5, 11, frame{at: time.Hour + 5*time.Minute})

				s.changeAt(time.Hour+7*time.Minute, policy(2, slow))
				s.changeAt(time.Hour+9*time.Minute, policy(3, slow))
				s.wantPasses(2, 11, frame{at: time.Hour + 10*time.Minute})
			})
		})
	}
}

// The flow earns a packet in each minute at 1/min, but for those that its override has forgotten.
func TestALimitsHistoryHoldsSixteenChanges(t *testing.T) {
	policy := func(change int) *policer.Policy {
		return rules(t, "burst: 100, "+fmt.Sprintf(holders["flow"], []string{"1/day", "1/min"}[change%2]))
	}
	onEveryEngine(t, policy(0), func(_ *testing.T, s *subject) {
		now := time.Duration(0)
		s.wantPasses(100, 100, frame{})
		for _, c := range []struct{ changes, earned int }{{16, 8}, {18, 8}} {
			for change := range c.changes {
				now += time.Minute
				s.changeAt(now, policy(change+1))
			}
			s.wantPasses(c.earned, 11, frame{at: now})
		}
	})
}
