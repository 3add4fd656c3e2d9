package conformance

import (
	"testing"
	"time"
)

// A volley is so many packets at one instant, of which so many pass.
type volley struct {
	at           time.Duration
	sent, passed int
}

func TestKnownAnswers(t *testing.T) {
	const s = time.Second
	atEdge := func(passed int) []volley { return []volley{{0, 1, 1}, {900 * ms, 199, 199}, {s, 200, passed}} }
	for name, c := range map[string]struct {
		keys    string
		volleys []volley
	}{
		"fixed window doubles at its edge": {"rate: 200/s, algorithm: fixed-window", atEdge(200)},
		"weighted window at that edge":     {"rate: 200/s, algorithm: sliding-window", atEdge(0)},
		"slotted window at that edge":      {"rate: 200/s, algorithm: sliding-window, slots: 5", atEdge(1)},
		"token bucket at that edge":        {"rate: 200/s, burst: 200", atEdge(21)},
		"slots free what they held": {"rate: 200/s, algorithm: sliding-window, slots: 5", []volley{
			{0, 10, 10}, {200 * ms, 20, 20}, {400 * ms, 50, 50}, {600 * ms, 10, 10},
			{800 * ms, 200, 110}, {s, 200, 10}, {1200 * ms, 200, 20},
		}},
		"slot edges are not rounded": {"rate: 2/s, algorithm: sliding-window, slots: 3", []volley{
			{0, 1, 1}, {333_333_334, 2, 1}, {s - 1, 1, 0}, {s, 2, 1}, {1_333_333_333, 1, 0}, {1_333_333_334, 2, 1},
		}},
		"the last slot counts to its end": {"rate: 2/s, algorithm: sliding-window, slots: 3", []volley{
			{0, 1, 1}, {333_333_334, 1, 1}, {1_333_333_333, 2, 1},
		}},
		"an old window is forgotten": {"rate: 100/s, algorithm: sliding-window", []volley{
			{0, 100, 100}, {1500*ms - 1, 200, 49}, {1500 * ms, 200, 1}, {10 * s, 200, 100},
		}},
		"a fixed window opens with a packet": {"rate: 2/s, algorithm: fixed-window", []volley{
			{0, 3, 2}, {s - 1, 1, 0}, {1700 * ms, 3, 2}, {2700*ms - 1, 1, 0}, {2700 * ms, 3, 2},
		}},
		"the allowance is rounded down": {"rate: 5/s, algorithm: fixed-window, window: 700ms", []volley{{0, 5, 3}}},
		"thirds add up":                 {"rate: 3/s, burst: 3", []volley{{0, 5, 3}, {s, 5, 3}, {1_333_333_333, 1, 0}, {1_333_333_334, 2, 1}}},
		"start empty":                   {"rate: 10/s, burst: 10, start: empty", []volley{{0, 5, 0}, {500 * ms, 10, 5}, {5 * s, 20, 10}}},
		"leaky meter's default burst":   {"rate: 30/s, algorithm: leaky-bucket", []volley{{0, 9, 7}}},
		"one a day, and idle for years": {"rate: 1/day, burst: 1", []volley{{0, 2, 1}, {day - 1, 1, 0}, {day, 2, 1}, {100 * year, 2, 1}}},
		"time never runs backwards":     {"rate: 1/s, burst: 1", []volley{{10 * s, 1, 1}, {0, 1, 0}, {11*s - 1, 1, 0}, {11 * s, 1, 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: flow, "+c.keys), func(_ *testing.T, s *subject) {
				for _, v := range c.volleys {
					s.wantPasses(v.passed, v.sent, frame{at: v.at})
				}
			})
		})
	}
}

func TestWeightedWindowCountsHalfOfTheLastOne(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 100/s, algorithm: sliding-window"), func(_ *testing.T, s *subject) {
		s.wantPasses(100, 100, frame{})
		s.wantPasses(50, 200, frame{at: 1500 * ms})
		s.wantPasses(100, 200, frame{at: 10 * time.Second})
	})
}

func TestWeightedWindowPast64Bits(t *testing.T) {
	// 4,000,000 bytes times 30 days in nanoseconds is about 2^73.
	onEveryEngine(t, rules(t, "per: src, rate: 4MB/720h, algorithm: sliding-window"), func(_ *testing.T, s *subject) {
		s.want("pass drop", frame{size: 4_000_000})
		s.want("drop", frame{at: 45*day - 1, size: 2_000_000})
		s.want("pass drop", frame{at: 45 * day, size: 2_000_000})
	})
}

func TestRefillLosesNoRemainder(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1000/s, burst: 10"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		// Each packet is a system call in the kernel engines, so those on the shared code get every 20th microsecond.
		step := time.Microsecond
		if s.variant.looped || s.variant.padded || testing.Short() {
			step *= time.Duration(scaled(20, 200))
		}
		packet, _ := frame{}.build()
		for at := time.Duration(0); at <= time.Second; at += step {
			packet.Time = epoch.Add(at)
			_, err := s.engine.Judge(packet)
			must(t, err)
		}
		equal(t, "passed", s.stats().Passed.Packets, 1010)
	})
}

func TestRatesPast32BitsAreExact(t *testing.T) {
	for rate, c := range map[string]struct {
		bytes int
		takes time.Duration
	}{
		"40.96gbit":     {5120, time.Microsecond},
		"4294967296bit": {1 << 20, 1_953_125},
		"1tbit":         {125_000, time.Microsecond},
	} {
		t.Run(rate, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: all, burst: 2MiB, rate: "+rate), func(_ *testing.T, s *subject) {
				s.want("pass", frame{size: 2 << 20})
				for at := c.takes; at <= 50*c.takes; at += c.takes {
					s.want("drop", frame{at: at - 1, size: c.bytes})
					s.want("pass drop", frame{at: at, size: c.bytes})
				}
			})
		})
	}
}

func TestWaits(t *testing.T) {
	for name, c := range map[string]struct{ keys, want string }{
		"leaky queue":  {"rate: 10/s, burst: 3, algorithm: leaky-bucket", "pass 100ms 200ms drop drop"},
		"token bucket": {"rate: 20/s, burst: 2", "pass pass 50ms 100ms drop"},
		"rounded up":   {"rate: 3/s, burst: 1, max-delay: 1s", "pass 333.333334ms 666.666667ms 1s drop"},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, action: delay, "+c.keys), func(_ *testing.T, s *subject) {
				s.want(c.want, frame{})
			})
		})
	}
}

func TestOverheadIsChargedButNotCounted(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1kB/s, burst: 2000B, overhead: 100"), func(t *testing.T, s *subject) {
		s.wantPasses(10, 20, frame{size: 100})
		equal(t, "passed bytes", s.stats().Passed.Bytes, 1000)
	})
}
