package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

// withGuards draws new-flows, penalty and conform anew, on the policy's time scale.
func (d *draw) withGuards(r policer.Rule) policer.Rule {
	r.NewFlows, r.Penalty, r.PenaltyAfter = policer.Rate{}, 0, 0
	if r.Per != policer.PerAll && d.chance(3) {
		r.NewFlows, _ = policer.ParseRate(fmt.Sprintf("%d/%v", 1+d.IntN(3), oneOf(d, d.idle, 10*d.idle, 100*d.idle)))
	}
	if d.chance(3) {
		r.Penalty, r.PenaltyAfter = d.duration(ms, 5*d.idle), d.IntN(5)
	}
	r.Conform = oneOf(d, policer.Action{}, policer.Action{},
		policer.Action{Kind: policer.ActionDSCP, DSCP: uint8(d.IntN(64))},
		policer.Action{Kind: policer.ActionMark, Mark: d.Uint32() & 0xff00, MarkMask: oneOf[uint32](d, 0, 0xff00)})
	return r
}

func TestGuardsEqualTheOracleThroughChanges(t *testing.T) {
	forSeeds(t, 3, func(t *testing.T, seed int) *subject {
		d := newDraw(seed, 200)
		p := d.policy(1)
		r := &p.Rules[0]
		r.Match, r.Per, r.Prefix4, r.Prefix6, r.Overrides = policer.Match{}, policer.PerFlow, 0, 0, nil
		for r.Penalty == 0 || r.NewFlows == (policer.Rate{}) {
			*r = d.withGuards(*r)
		}
		s := inGo.start(t, p)
		d.traffic(s, scaled(300, 50))
		p = p.Clone()
		p.Rules[0] = d.withNewLimits(*r, withoutTotals(*r).Rate.InBytes())
		s.change(p)
		d.traffic(s, scaled(300, 50))
		return s
	})
}

// stranger returns a frame from the nth of many sources.
func stranger(n int, at time.Duration) frame {
	return frame{at: at, src: fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255)}
}

// strangersPass sends one frame from each of count sources, and returns how many pass.
func (s *subject) strangersPass(first, count int, at time.Duration) (passed int) {
	s.t.Helper()
	for n := range count {
		passed += s.passes(1, stranger(first+n, at))
	}
	return passed
}

func TestNewFlowsEnterAtTheirRate(t *testing.T) {
	const overrides = "overrides: [{flow: 198.51.100.0/24, rate: 5/s}]"
	p := rules(t, "per: src, rate: 10/s, new-flows: 10/s, "+overrides, "match: {dport: 7}, block: true")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		for n := range 10 {
			s.want("drop", frame{src: stranger(100+n, 0).src, dport: 7})
		}
		equal(t, "the burst, of which the other rule's drops used none", s.strangersPass(0, 8, 0), 5)
		s.want("pass", stranger(0, 0))
		s.want("pass", frame{src: "198.51.100.9"})
		s.want("drop", stranger(7, 100*ms-1))
		s.want("pass pass", stranger(7, 100*ms))
		equal(t, "refused", s.stats().Rules[0].NewFlowsRefused, 4)

		equal(t, "after a long rest", s.strangersPass(10, 8, time.Hour), 5)
		s.want("pass", stranger(1, time.Hour))

		s.change(rules(t, "per: src, rate: 10/s, new-flows: 1/day"))
		s.want("drop", stranger(20, 2*time.Hour))
		equal(t, "a day later", s.strangersPass(20, 3, 25*time.Hour), 1)
		s.change(rules(t, "per: src, rate: 10/s, new-flows: 1000/s"))
		equal(t, "2 ms after a change to a faster rate", s.strangersPass(30, 5, 25*time.Hour+2*ms), 2)
	})
}

// CPUs that race for one new flow may each spend an entry on it, so fewer can enter, but never more.
func TestRacingNewFlowsNeverExceedTheBurst(t *testing.T) {
	const burst = 250
	onEachEngineAlone(t, rules(t, "per: src, rate: 1/day, burst: 1, new-flows: 1000/s, penalty: 1h"), func(t *testing.T, s *subject) {
		frames, entered := make([]frame, 2*burst), 0
		for n := range frames {
			frames[n] = stranger(n, 0)
		}
		passed, sent := s.race(frames)
		for _, n := range passed {
			entered += n
		}
		if racers := sent / len(frames); entered > burst || entered < burst/racers {
			t.Errorf("%d flows entered, with a burst of %d", entered, burst)
		}
	})
}

// The table has one set, which the flood goes through many times between two of a regular's packets.
func TestNewFlowsKeepThoseThatCameBack(t *testing.T) {
	const regulars, pause = 20, 2 * time.Second
	onEveryEngine(t, rules(t, "per: src, rate: 100/s, new-flows: 100/s, max-flows: 16"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		now, next := time.Duration(0), regulars
		flood := func(packetsEach int) {
			for end := now + pause; now < end; next++ {
				now += 10 * ms
				s.passes(packetsEach, stranger(next, now))
			}
			// Nothing is left for a regular that was forgotten to enter by.
			s.strangersPass(next, 30, now)
			next += 30
		}
		for range 2 {
			equal(t, "before the flood", s.strangersPass(0, regulars, now), regulars)
			now += pause
		}
		for range 3 {
			flood(1)
			equal(t, "regulars among single packets", s.strangersPass(0, regulars, now), regulars)
		}
		flood(2)
		equal(t, "regulars among pairs", s.strangersPass(0, regulars, now), regulars)
	})
}

func TestPenaltyHoldsAndEndsOnTime(t *testing.T) {
	const keys = "per: src, burst: 2, penalty: 1min, penalty-after: 3, "
	onEveryEngine(t, rules(t, keys+"rate: 1/s"), func(t *testing.T, s *subject) {
		left := func() time.Duration { return s.flows("a")["a src=10.0.0.1"].PenaltyLeft }
		at := func(seconds int) frame { return stranger(1, time.Duration(seconds)*time.Second) }
		s.want("pass pass drop drop", at(0))
		// A rest forgets the two excess packets, and a single token does not.
		s.want("pass pass drop drop", at(2))
		equal(t, "time left before the penalty", left(), 0)
		s.want("pass drop", at(3))
		s.want("drop drop", at(13))
		equal(t, "time left", left(), 50*time.Second)

		s.change(rules(t, keys+"rate: 1000/s"))
		s.want("drop", stranger(1, 63*time.Second-1))
		s.want("pass pass drop drop drop", at(63))
		s.want("drop", at(64))
		s.reset("a", s.flows("a")["a src=10.0.0.1"].Flow)
		s.want("pass pass drop", at(64))
		equal(t, "time left after a reset", left(), 0)
		equal(t, "penalties", s.stats().Rules[0].Penalties, 2)
	})
}

func TestAShortPenaltyGrantsNothing(t *testing.T) {
	for keys, want := range map[string]int{
		"burst: 24": 24 + 11, "algorithm: fixed-window": 24, "algorithm: sliding-window": 24, "algorithm: sliding-window, slots: 4": 24,
	} {
		t.Run(keys, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, rate: 24/day, penalty: 1h, "+keys), func(t *testing.T, s *subject) {
				passed := s.passes(26, stranger(1, 0))
				for at := time.Hour; at < 12*time.Hour; at += time.Hour {
					s.want("drop", stranger(1, at-1))
					passed += s.passes(3, stranger(1, at))
				}
				equal(t, "passed in half a day", passed, want)
				equal(t, "penalties", s.stats().Rules[0].Penalties, 12)
				equal(t, "time left", s.flows("a")["a src=10.0.0.1"].PenaltyLeft, time.Hour)
			})
		})
	}
}

func TestARecordFollowsAChangeDuringItsPenalty(t *testing.T) {
	const keys = "per: src, burst: 5, penalty: 1min, penalty-after: 2, "
	onEveryEngine(t, rules(t, keys+"rate: 1/s"), func(t *testing.T, s *subject) {
		s.wantPasses(5, 7, stranger(1, 0))
		s.change(rules(t, keys+"rate: 2/min, max-flows: 16"))
		s.want("drop", stranger(1, time.Second))
		s.want("pass pass drop", stranger(1, time.Minute))
		equal(t, "penalties after one more excess packet", s.stats().Rules[0].Penalties, 1)
		s.want("drop", stranger(1, time.Minute))
		equal(t, "penalties after two", s.stats().Rules[0].Penalties, 2)
	})
}

// A flow that an override names moves to an account of its own, and back when the override goes.
func TestPenaltyAndRecordOutlastAnOverride(t *testing.T) {
	const keys = "per: src, rate: 1/s, burst: 1, penalty: 1min, new-flows: 1/day"
	onEveryEngine(t, rules(t, keys), func(_ *testing.T, s *subject) {
		s.want("pass drop", stranger(1, 0))
		s.strangersPass(2, 10, 0)
		s.change(rules(t, keys+", overrides: [{flow: [10.0.0.1, 10.0.0.2], rate: 100/s}]"))
		s.want("drop", stranger(1, 10*time.Second))
		s.want("pass drop", stranger(2, 10*time.Second))
		s.change(rules(t, keys))
		s.want("drop", stranger(1, time.Minute-1))
		s.want("pass", stranger(1, time.Minute))
		s.want("drop", stranger(2, 70*time.Second-1))
		s.want("pass", stranger(2, 70*time.Second))
	})
}

func TestPenaltyOutlastsEviction(t *testing.T) {
	for name, keys := range map[string]string{"alone": "", "with new-flows": ", new-flows: 1000000/s"} {
		t.Run(name, func(t *testing.T) {
			p := rules(t, "per: src, rate: 1/h, burst: 8, penalty: 1day, max-flows: 16"+keys)
			onEveryEngine(t, p, func(_ *testing.T, s *subject) {
				s.withoutOracle()
				s.wantPasses(8, 9, frame{})
				for n := range scaled(400, 200) {
					s.passes(8, stranger(n, time.Second))
				}
				s.want("drop", frame{at: 20 * time.Hour})

				// When all are penalized one must go, or no new flow could be limited.
				for n := range 100 {
					s.wantPasses(8, 9, stranger(1000+n, 20*time.Hour))
				}
			})
		})
	}
}

func TestConformMarksYieldToMarksForExcess(t *testing.T) {
	const af11, af12 = 10 << 2, 12 << 2
	p := rules(t,
		"per: src, rate: 1/s, burst: 1, action: dscp=af12, conform: mark=0x11/0xff, overrides: [{flow: 10.0.0.1, exempt: true}]",
		"per: all, rate: 1/s, burst: 3, conform: dscp=af11")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		size := policer.Count{Packets: 1, Bytes: 100}
		equal(t, "within both", s.send(frame{}), policer.Decision{Size: size, Mark: 0x11, MarkMask: 0xff, TOS: af11, TOSMask: 0xfc})
		equal(t, "over the first", s.send(frame{}), policer.Decision{Verdict: policer.Mark, Rule: "a", Size: size, TOS: af12, TOSMask: 0xfc})
		equal(t, "exempt from the first", s.send(stranger(1, 0)), policer.Decision{Size: size, TOS: af11, TOSMask: 0xfc})
		equal(t, "over the second", s.send(stranger(2, 0)), policer.Decision{Verdict: policer.Drop, Rule: "b", Size: size})
	})
}
