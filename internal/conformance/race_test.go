package conformance

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// race has every CPU send all of the frames at one instant, and returns how often each passed.
func (s *subject) race(frames []frame) (passed []int, sent int) {
	s.withoutOracle()
	judge, err := s.engine.Racer(epoch)
	must(s.t, err)
	data := make([][]byte, len(frames))
	for i, f := range frames {
		packet, _ := f.build()
		data[i] = packet.Data
	}

	// All racers take the same frame before any takes the next, which keeps them neck and neck.
	racers := max(2, runtime.NumCPU())
	counts := make([]atomic.Int32, len(frames))
	var tickets atomic.Int64
	var wg sync.WaitGroup
	for range racers {
		wg.Go(func() {
			for {
				i := int(tickets.Add(1)-1) / racers
				if i >= len(frames) {
					return
				}
				dropped, err := judge(data[i])
				if err != nil {
					s.t.Error(err)
					return
				}
				if !dropped {
					counts[i].Add(1)
				}
			}
		})
	}
	wg.Wait()
	for i := range counts {
		passed = append(passed, int(counts[i].Load()))
	}
	return passed, racers * len(frames)
}

func sum(values []int) (total int) {
	for _, v := range values {
		total += v
	}
	return total
}

func sources(n int) []frame {
	frames := make([]frame, n)
	for i := range frames {
		frames[i].src = source(i)
	}
	return frames
}

func TestRaceOnOneKey(t *testing.T) {
	for _, keys := range []string{
		"per: src, burst: 1000", "per: all, burst: 1000", "per: src, algorithm: fixed-window",
		"per: flow, algorithm: sliding-window", "per: src, algorithm: sliding-window, slots: 8",
		"per: src, burst: 1000, algorithm: leaky-bucket, action: delay",
	} {
		t.Run(keys, func(t *testing.T) {
			onEveryEngine(t, rules(t, "rate: 1000/s, "+keys), func(t *testing.T, s *subject) {
				passed, sent := s.race(make([]frame, 1500))
				equal(t, "passed", sum(passed), 1000)
				stats := s.stats()
				equal(t, "total, dropped and matched",
					[]uint64{stats.Total.Packets, stats.Dropped.Packets, stats.Rules[0].Matched.Packets},
					[]uint64{uint64(sent), uint64(sent - 1000), uint64(sent)})
			})
		})
	}
}

func TestRaceToInsert(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/s, burst: 1"), func(t *testing.T, s *subject) {
		passed, _ := s.race(sources(scaled(10_000, 1000)))
		for i, n := range passed {
			equal(t, source(i), n, 1)
		}
	})
}

func TestRaceUnderSeveralRules(t *testing.T) {
	// A racer that loses at the last rule must give back what it paid the first two.
	const keys, spare = 2000, 500
	p := rules(t, "per: all, rate: 1/s, burst: 2500", "per: src, rate: 2/s, algorithm: sliding-window", "per: [src, dport], rate: 1/s, burst: 1")
	for name, count := range map[string][]int{"two rules": {0, 2}, "three rules": {0, 1, 2}} {
		t.Run(name, func(t *testing.T) {
			chosen := p.Clone()
			chosen.Rules = nil
			for _, i := range count {
				chosen.Rules = append(chosen.Rules, p.Rules[i])
			}
			onEveryEngine(t, chosen, func(t *testing.T, s *subject) {
				passed, _ := s.race(sources(keys))
				for i, n := range passed {
					if n > 1 {
						t.Fatalf("%s passed %d times on a burst of 1", source(i), n)
					}
				}
				left := 0
				for _, f := range sources(keys) {
					f.dport = 1
					left += s.passes(1, f)
				}
				equal(t, "passed in the race and after it", sum(passed)+left, keys+spare)
			})
		})
	}
}
