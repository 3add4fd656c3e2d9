package conformance

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

// sameStats allows for the rounding of shares, which are floating-point numbers.
func sameStats(got, want policer.Stats) bool {
	samePools := slices.EqualFunc(got.Pools, want.Pools, func(got, want policer.PoolStats) bool {
		near := math.Abs(got.SharePerSecond/want.SharePerSecond-1) < 1e-12
		got.SharePerSecond = want.SharePerSecond
		return near && got == want
	})
	got.Pools = want.Pools
	return samePools && reflect.DeepEqual(got, want)
}

func TestTotalsEqualTheOracleThroughChanges(t *testing.T) {
	forSeeds(t, 4, func(t *testing.T, seed int) *subject {
		d := newDraw(seed, 98)
		// The shortest of these makes a byte take a small part of a nanosecond.
		d.idle = oneOf(d, 200*time.Nanosecond, 10*ms, time.Second, time.Hour)
		policy := func() *policer.Policy {
			r := policer.Rule{Name: "a", Per: policer.PerSrc, Action: policer.Action{Kind: oneOf(d, policer.ActionDrop, policer.ActionECN)}}
			p := rules(t, "block: true, match: {proto: sctp}")
			p.Rules[0].Name = "b"
			p.Rules = append(p.Rules, d.withTotals(withoutTotals(d.withNewLimits(r, seed%2 == 0))))
			return p
		}
		s := inGo.start(t, policy())
		for range 3 {
			for range scaled(200, 60) {
				f := d.frame()
				d.now += time.Duration(d.Int64N(int64(d.idle / oneOf[time.Duration](d, 2, 20, 20, 50))))
				f.at = d.now
				s.send(f)
			}
			s.change(policy())
		}
		return s
	})
}

// onceEach sends one packet from each of n sources, and returns how many passed.
func (s *subject) onceEach(first, n int, at time.Duration) (passed int) {
	s.t.Helper()
	for i := range n {
		passed += s.passes(1, frame{src: source(first + i), at: at})
	}
	return passed
}

func TestATotalAdmitsJustItsBurstAndRate(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, total: 3/s, total-burst: 10"), func(t *testing.T, s *subject) {
		equal(t, "passed at once", s.onceEach(0, 20, 0), 10)
		equal(t, "passed a nanosecond short of a second later", s.onceEach(20, 5, time.Second-1), 2)
		equal(t, "passed a second later", s.onceEach(30, 5, time.Second), 1)
		equal(t, "counters", s.stats().Pools[0].Exceeded.Packets, 17)
		s.reset("a")
		equal(t, "passed after a reset", s.onceEach(0, 20, time.Second), 10)
	})
}

func TestATotalFarFromFullChangesNoVerdict(t *testing.T) {
	const keys = "per: src, rate: 100/s, burst: 5"
	onEveryEngine(t, rules(t, keys+", share: by-rate, total: 1000/s, total-burst: 100"), func(t *testing.T, s *subject) {
		alone, d := inGo.start(t, rules(t, keys)), newDraw(0, 97)
		for range scaled(1000, 200) {
			d.now += d.duration(1, 4*ms)
			f := frame{src: source(d.IntN(4)), at: d.now}
			equal(t, f.String(), s.send(f), alone.send(f))
		}
		if stats := s.stats(); stats.Dropped.Packets == 0 || stats.Pools[0].SharePerSecond != 100 {
			t.Errorf("want some drops, and the whole rate as the share: %+v", stats)
		}
	})
}

func TestADroppedPacketIsChargedToNoTotal(t *testing.T) {
	p := rules(t, `per: src, total: 1/s, total-burst: 10, pools: [{name: p, total: 1/s, total-burst: 4}],
		overrides: [{flow: 0.0.0.0/0, pool: p}]`, "block: true, match: {dport: 7}")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.wantPasses(0, 20, frame{dport: 7})
		equal(t, "passed in the pool", s.onceEach(0, 20, 0), 4)
		passed := 0
		for i := range 20 {
			passed += s.passes(1, frame{src: fmt.Sprintf("2001:db8:0:%d::1", 1+i), dst: host6})
		}
		equal(t, "passed outside it", passed, 6)
	})
}

func TestAFillingPoolAddsAQuarterToThePriceOfTheTotalAbove(t *testing.T) {
	p := rules(t, `per: src, rate: 1000/s, burst: 100, total: 1000/s, total-burst: 1000, pools: [{name: p, total: 1000/s, total-burst: 1000}],
		overrides: [{flow: 0.0.0.0/0, pool: p}]`)
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.onceEach(0, 300, 0)
		for i := range 300 {
			s.want("pass", frame{src: fmt.Sprintf("2001:db8:0:%d::1", 1+i), dst: host6})
		}
		pools := s.stats().Pools
		equal(t, "the share outside the pool, in per cent of that in it", math.Round(100*pools[0].SharePerSecond/pools[1].SharePerSecond), 125)
		inside := s.passes(30, frame{src: source(300)})
		if outside := s.passes(30, frame{src: "2001:db8:1::1", dst: host6}); inside >= outside {
			t.Errorf("a flow in the pool passed %d packets, and then one outside it only %d", inside, outside)
		}
	})
}

func TestAGuaranteeHoldsInAFloodOfNewFlows(t *testing.T) {
	p := rules(t, "per: src, total: 200/s, overrides: [{flow: 192.0.2.1, guarantee: 50/s}]")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		for i := range scaled(100, 30) {
			at := time.Duration(i) * 20 * ms
			s.onceEach(10*i, 10, at)
			s.want("pass", frame{src: "192.0.2.1", at: at})
		}
	})
}

func TestTotalsKeepTheirStateByName(t *testing.T) {
	policy := func(pools string) *policer.Policy {
		return rules(t, "per: src, rate: 1/s, overrides: [{flow: 0.0.0.0/0, pool: p}], pools: ["+pools+"]")
	}
	const p, others = "{name: p, total: 1/s, total-burst: 10}", "{name: q, total: 1/s}, {name: r, total: 1/s}, {name: s, total: 1/s}, "
	onEveryEngine(t, policy(p), func(t *testing.T, s *subject) {
		equal(t, "passed at first", s.onceEach(0, 6, 0), 6)
		s.change(policy(others + p))
		equal(t, "passed after the pool moved", s.onceEach(10, 2, 0), 2)
		s.change(policy("{name: p, total: 1000/s, total-burst: 20}"))
		equal(t, "passed in the last fifth of a new burst", s.onceEach(20, 10, 0), 4)
		equal(t, "matched", s.stats().Pools[0].Matched.Packets, 18)
	})
}

// raceApart has the CPUs share the frames out at one instant, and returns how many passed.
func (s *subject) raceApart(frames []frame, at time.Duration) int {
	s.withoutOracle()
	judge, err := s.engine.Racer(epoch.Add(at))
	must(s.t, err)
	var data [][]byte
	for _, f := range frames {
		packet, _ := f.build()
		data = append(data, packet.Data)
	}
	var tickets, passed atomic.Int64
	var wg sync.WaitGroup
	for range max(2, runtime.NumCPU()) {
		wg.Go(func() {
			for i := tickets.Add(1) - 1; int(i) < len(data); i = tickets.Add(1) - 1 {
				if dropped, err := judge(data[i]); err != nil {
					s.t.Error(err)
				} else if !dropped {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(passed.Load())
}

// Racers lease ahead, and may leave a 64th of a burst unused.
func TestRaceUnderTotals(t *testing.T) {
	const inPool, inAll = 4096, 6000
	p := rules(t, fmt.Sprintf(`per: src, rate: 1/s, burst: 1, total: 3/s, total-burst: %d,
		pools: [{name: p, total: 7/s, total-burst: %d}], overrides: [{flow: 0.0.0.0/0, pool: p}]`, inAll, inPool),
		"per: [src, dport], rate: 1/s, burst: 1")
	onEachEngineAlone(t, p, func(t *testing.T, s *subject) {
		passed, sent := s.race(sources(inPool + 500))
		if all := sum(passed); slices.Max(passed) > 1 || all > inPool || all < inPool-inPool/64 {
			t.Errorf("%d packets passed a burst of %d, up to %d of one flow", all, inPool, slices.Max(passed))
		}
		for _, pool := range s.stats().Pools {
			equal(t, "matched in "+pool.Name, pool.Matched.Packets, uint64(sent))
		}
	})
}

// Here racers take different flows, so only the total stands between them.
func TestRaceForATotalsWord(t *testing.T) {
	const burst = 400
	onEachEngineAlone(t, rules(t, fmt.Sprint("per: src, rate: 1/s, total: 3/s, total-burst: ", burst)), func(t *testing.T, s *subject) {
		for range scaled(40, 2) {
			passed := s.raceApart(sources(burst+100), 0)
			if passed > burst || passed < burst-burst/64-1 {
				t.Fatalf("%d packets passed a burst of %d", passed, burst)
			}
			must(t, s.engine.Reset(""))
		}
	})
}

// A racer that loses at the second rule has paid the first rule's total already.
func TestRaceRefundsATotal(t *testing.T) {
	const keys, burst = 1000, 1500
	p := rules(t, fmt.Sprint("per: src, rate: 1000/s, share: by-rate, total: 1/s, total-burst: ", 8*burst), "per: [src, dport], rate: 1/s, burst: 1")
	onEachEngineAlone(t, p, func(t *testing.T, s *subject) {
		passed, _ := s.race(sources(keys))
		s.change(rules(t, fmt.Sprint("per: src, rate: 1000/s, total: 1/s, total-burst: ", 8*burst)))
		afterwards := s.raceApart(sources(keys + 8*burst)[keys:], 0)
		if all := sum(passed) + afterwards; all > 8*burst || all < 8*burst-8*burst/64 {
			t.Errorf("%d packets passed in the race and after it, want %d", all, 8*burst)
		}
	})
}

// What a CPU leased and did not use must not be added to a later burst.
func TestRaceAfterLeasesHaveEnded(t *testing.T) {
	burst := 1024 * max(2, min(runtime.NumCPU(), 4))
	onEachEngineAlone(t, rules(t, fmt.Sprint("per: src, rate: 1/s, total: 1000/s, total-burst: ", burst)), func(t *testing.T, s *subject) {
		for round := range scaled(4, 1) {
			at := time.Duration(round) * time.Hour
			s.raceApart(sources(1), at)
			if passed := s.raceApart(sources(burst+100), at+time.Minute); passed > burst {
				t.Fatalf("%d packets passed a burst of %d", passed, burst)
			}
		}
	})
}
