package conformance

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/policer"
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
			onEachEngineAlone(t, rules(t, "rate: 1000/s, "+keys), func(t *testing.T, s *subject) {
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
	onEachEngineAlone(t, rules(t, "per: src, rate: 1/s, burst: 1"), func(t *testing.T, s *subject) {
		passed, _ := s.race(sources(scaled(10_000, 1000)))
		for i, n := range passed {
			equal(t, source(i), n, 1)
		}
	})
}

func TestRaceInAFullTableDropsNoConformingPacket(t *testing.T) {
	onEachEngineAlone(t, rules(t, "per: flow, rate: 1/s, burst: 10000, max-flows: 16"), func(t *testing.T, s *subject) {
		passed, sent := s.race(sources(scaled(5000, 500)))
		equal(t, "passed", sum(passed), sent)
	})
}

// A racer that loses at the last rule must leave the earlier ones uncharged.
func TestRaceUnderSeveralRules(t *testing.T) {
	const (
		keys, allowance = 1000, 1500
		total           = "per: all, rate: 1/s, burst: 1500"
		window          = "per: src, rate: 2/s, algorithm: sliding-window"
		once            = "per: [src, dport], rate: 1/s, burst: 1"
	)
	for name, p := range map[string]*policer.Policy{"two": rules(t, total, once), "three": rules(t, total, window, once)} {
		t.Run(name, func(t *testing.T) {
			onEachEngineAlone(t, p, func(t *testing.T, s *subject) {
				passed, _ := s.race(sources(keys))
				equal(t, "the most that one key passed", slices.Max(passed), 1)
				afterwards := 0
				for _, f := range sources(keys) {
					f.dport = 1
					afterwards += s.passes(1, f)
				}
				equal(t, "passed in the race and after it", sum(passed)+afterwards, allowance)
			})
		})
	}
}
