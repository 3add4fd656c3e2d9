package conformance

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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
	equal(s.t, "contended", s.contended(), 0)
	for i := range counts {
		passed = append(passed, int(counts[i].Load()))
	}
	return passed, racers * len(frames)
}

// contended returns how many packets gave up on a lock. In a race the program outwaits a CPU that
// is descheduled, so each of them was in a deadlock.
func (s *subject) contended() (packets int) {
	for _, r := range s.stats().Rules {
		packets += int(r.Contended)
	}
	return packets
}

// floodDuring has two CPUs send a frame at one instant until meanwhile returns. It gives meanwhile
// a function that waits for some more packets, and returns how many passed, and how many were sent.
func (s *subject) floodDuring(f frame, meanwhile func(await func())) (passed, sent int) {
	s.withoutOracle()
	judge, err := s.engine.Racer(epoch)
	must(s.t, err)
	packet, _ := f.build()
	var allPassed, allSent, most atomic.Int64
	var done atomic.Bool
	var wg sync.WaitGroup
	var sentBy [2]atomic.Int64
	for racer := range sentBy {
		wg.Go(func() {
			for !done.Load() {
				// This bounds the flood while a slow change is under way.
				if allSent.Load() >= most.Load() {
					runtime.Gosched()
					continue
				}
				dropped, err := judge(packet.Data)
				if err != nil {
					s.t.Error(err)
				} else if !dropped {
					allPassed.Add(1)
				}
				if sentBy[racer].Add(1); allSent.Add(1)%256 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	func() {
		defer wg.Wait()
		defer done.Store(true)
		meanwhile(func() {
			// Each racer must have moved on to the latest program, as a CPU soon does on an interface.
			for racer := range sentBy {
				for target := sentBy[racer].Load() + 50; sentBy[racer].Load() < target; {
					most.Store(allSent.Load() + 2000)
					runtime.Gosched()
				}
			}
			most.Store(allSent.Load() + int64(scaled(50_000, 5000)))
		})
	}()
	return int(allPassed.Load()), int(allSent.Load())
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
		equal(t, "the most that one key passed", slices.Max(passed), 1)
		equal(t, "passed", sum(passed), len(passed))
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

// The exempt member is counted in its group's account, whose lock comes before the second rule's.
func TestRaceOfAnExemptMemberWithItsGroup(t *testing.T) {
	p := rules(t, `per: src, rate: 1/s, burst: 1000000, overrides: [
		{flow: [192.0.2.1, 192.0.2.2], group: ann}, {flow: 192.0.2.2, exempt: true, `+until(time.Hour)+`}]`,
		"per: all, rate: 1/s, burst: 1000000")
	onEachEngineAlone(t, p, func(t *testing.T, s *subject) {
		passed, sent := s.race(slices.Repeat([]frame{{}, {src: "192.0.2.2"}}, scaled(10_000, 1000)))
		equal(t, "passed", sum(passed), sent)
		equal(t, "counted with the group", s.flows("a")["a group=ann"].Matched.Packets, uint64(sent))
	})
}

var racedRules = map[string]string{
	"flow":    "per: src",
	"account": "per: src, overrides: [{flow: 192.0.2.1, group: ann}]",
	"window":  "per: all, algorithm: fixed-window",
}

// The clock stands still, so whatever the rate, the flow's tokens are all that it can ever send.
func TestRaceOfSwapsAgainstAFlood(t *testing.T) {
	const burst = 10_000_000
	changes := scaled(8, 2)
	for name, keys := range racedRules {
		policy := func(change int) *policer.Policy {
			limit := fmt.Sprintf("burst: %d, rate: %d/s", burst, 3+change%2*4)
			if name == "window" {
				limit = fmt.Sprintf("rate: %d/s", burst+change%2)
			}
			p := rules(t, keys+", "+limit, "per: dst, rate: 1/s, burst: 1day, action: count")
			if change%4 == 1 || change%4 == 2 {
				slices.Reverse(p.Rules)
			}
			return p
		}
		t.Run(name, func(t *testing.T) {
			onEachEngineAlone(t, policy(0), func(t *testing.T, s *subject) {
				passed, sent := s.floodDuring(frame{}, func(await func()) {
					for change := range changes {
						await()
						s.change(policy(change + 1))
					}
				})
				stats := s.stats()
				equal(t, "total, passed and matched",
					[]uint64{stats.Total.Packets, stats.Passed.Packets, stats.Rules[0].Matched.Packets},
					[]uint64{uint64(sent), uint64(passed), uint64(sent)})
				// Every other change reverses the rules, and so the order of locks. Each racer's last packet
				// under the old program can then deadlock, and no other.
				if contended := s.contended(); contended > changes || passed < sent-contended {
					t.Errorf("%d packets of %d passed, and %d were contended in %d changes", passed, sent, contended, changes)
				}

				// Aggregates use up what is left quickly, but for the last few tokens.
				left := burst - passed
				for left > 2000 {
					segments := min(left-1000, 30_000)
					left -= segments
					s.want("pass", frame{proto: tcp, size: 40 + segments*28, mtu: 68})
				}
				s.wantPasses(left, left+10, frame{})
			})
		})
	}
}

func TestRaceOfResetsAgainstAFlood(t *testing.T) {
	const burst = 50
	resets := scaled(100, 12)
	for name, keys := range racedRules {
		t.Run(name, func(t *testing.T) {
			p := rules(t, keys+", rate: 50/s"+map[bool]string{true: ", burst: 50"}[name != "window"])
			onEachEngineAlone(t, p, func(t *testing.T, s *subject) {
				passed, _ := s.floodDuring(frame{}, func(await func()) {
					for range resets {
						await()
						must(t, s.engine.Reset(""))
					}
				})
				equal(t, "contended", s.contended(), 0)
				// A reset that meets a CPU's lock repeats, and so may forget a packet that passed after it began.
				if passed < resets*burst/2 || passed > 2*resets*burst {
					t.Errorf("%d packets passed with %d resets of a burst of %d", passed, resets, burst)
				}
				must(t, s.engine.Reset(""))
				s.wantPasses(burst, burst+10, frame{})
			})
		})
	}
}
