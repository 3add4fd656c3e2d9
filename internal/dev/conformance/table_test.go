package conformance

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func source(i int) string {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, 10<<24+uint32(i)))).String()
}

// flood sends, for a second, one packet from each of many sources, and between them heavyPackets
// from the zero frame's. It returns how many of each kind passed.
func (s *subject) flood(sources, heavyPackets int) (heavy, newcomers int) {
	s.withoutOracle()
	for i := range sources {
		at := time.Duration(i) * time.Second / time.Duration(sources)
		if i%(sources/heavyPackets) == 0 {
			heavy += s.passes(1, frame{at: at})
		}
		newcomers += s.passes(1, frame{at: at, src: source(i)})
	}
	return heavy, newcomers
}

// floodedRule returns a rule, and a flood that brings more sources in one packet's 100 ms than its table holds.
func floodedRule() (keys string, sources int) {
	return fmt.Sprint("per: src, rate: 10/s, burst: 10, max-flows: ", scaled(1024, 32)), scaled(100_000, 5000)
}

func TestFloodOfNewSourcesFreesNoHeavySender(t *testing.T) {
	keys, sources := floodedRule()
	for _, timesTheRate := range []int{10, 100} {
		t.Run(fmt.Sprint(timesTheRate, " times the rate"), func(t *testing.T) {
			onEveryEngine(t, rules(t, keys), func(t *testing.T, s *subject) {
				heavy, newcomers := s.flood(sources, 10*timesTheRate)
				equal(t, "the heavy sender's packets", heavy, 10+9)
				equal(t, "newcomers", newcomers, sources)
				if s.stats().Rules[0].Evicted == 0 {
					t.Error("no eviction was counted")
				}
			})
		})
	}
}

// A flood of 1 Mpps against 65,536 flows, and a sender of 20 pps, all scaled down alike: each set
// sees the same packets. The sender comes when the table is long full.
func TestFloodOfBurstsFreesNoSenderAboveTheBound(t *testing.T) {
	const maxFlows, floodPPS = 64, 1_000_000 * 64 / 65536
	for _, packetsEach := range []int{1, 2, 5, 40, 400} {
		t.Run(fmt.Sprint(packetsEach, " packets each"), func(t *testing.T) {
			onEveryEngine(t, rules(t, fmt.Sprint("per: src, rate: 10/min, max-flows: ", maxFlows)), func(t *testing.T, s *subject) {
				s.withoutOracle()
				passed, start := 0, max(floodPPS, 3*maxFlows*min(packetsEach, scaled(400, 5)))
				for i := range start + 5*floodPPS {
					at := time.Duration(i) * time.Second / floodPPS
					if i >= start && i%(floodPPS/20) == 0 {
						passed += s.passes(1, frame{at: at})
					}
					s.send(frame{at: at, src: source(i / packetsEach)})
				}
				if passed < 5 || passed > 15 {
					t.Errorf("%d of the sender's 100 packets passed, want about 6", passed)
				}
			})
		})
	}
}

func TestFloodOfSinglePacketsFreesNoSlowSender(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/day, burst: 2, max-flows: 16"), func(_ *testing.T, s *subject) {
		s.want("pass pass", frame{})
		s.flood(2000, 1)
		s.want("drop", frame{at: time.Second})
	})
}

// Flows that sent much and then fell silent must not leave a newcomer the only way that is ever evicted.
func TestOldWeightFades(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/day, burst: 1, max-flows: 16"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		for i := range 30 {
			s.send(frame{src: source(i)})
			for range 4 {
				s.send(frame{src: source(i), proto: tcp, size: 60_000, mtu: 100})
			}
		}
		passed := 0
		for i := range 1200 {
			if s.send(frame{src: source(100 + i)}); i%8 == 0 {
				if sent := s.passes(1, frame{}); i >= 800 {
					passed += sent
				}
			}
		}
		equal(t, "the sender's late packets that passed", passed, 0)
	})
}

func TestFloodStaysWithinAnAggregateRule(t *testing.T) {
	keys, sources := floodedRule()
	onEveryEngine(t, rules(t, keys, "per: all, rate: 2000/s, burst: 100"), func(t *testing.T, s *subject) {
		heavy, newcomers := s.flood(sources, 100)
		equal(t, "passed", heavy+newcomers, 100+1999)
	})
}

func TestFloodTouchesNoOtherRuleOrGroup(t *testing.T) {
	p := rules(t,
		"match: {dport: 0}, per: src, rate: 1/day, burst: 1, max-flows: 16, overrides: [{flow: 172.16.0.1, group: ann}]",
		"match: {dport: 1}, per: src, rate: 1/day, burst: 1, max-flows: 16")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.want("pass", frame{src: "172.16.0.1"})
		s.want("pass", frame{dport: 1})
		s.flood(2000, 1000)
		s.want("drop", frame{src: "172.16.0.1"})
		s.want("drop", frame{dport: 1})
	})
}

func TestForgettingCleanFlowsChangesNoVerdict(t *testing.T) {
	for _, algorithm := range []string{"token-bucket, burst: 2", "fixed-window", "sliding-window", "sliding-window, slots: 3"} {
		t.Run(algorithm, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, rate: 2/s, max-flows: 16, algorithm: "+algorithm), func(_ *testing.T, s *subject) {
				for i := range scaled(600, 200) {
					s.wantPasses(2, 3, frame{src: source(i % 150), at: time.Duration(i) * 500 * ms})
				}
			})
		})
	}
}

func TestTableHoldsMaxFlows(t *testing.T) {
	for per, maxFlows := range map[string]int{"src": scaled(65536, 2000), "flow": scaled(10_000, 1000)} {
		t.Run(per, func(t *testing.T) {
			p := rules(t, fmt.Sprintf("per: %s, rate: 1/day, burst: 1, max-flows: %d", per, maxFlows))
			onEveryEngine(t, p, func(t *testing.T, s *subject) {
				s.withoutOracle()
				for i := range maxFlows {
					s.want("pass", frame{src: source(i)})
				}
				evicted := int(s.stats().Rules[0].Evicted)
				if evicted*1000 >= maxFlows {
					t.Errorf("%d of %d flows were forgotten early", evicted, maxFlows)
				}
				equal(t, "flows held", len(s.flows("a")), maxFlows-evicted)
			})
		})
	}
}

// No oracle says which flow a full table forgets, but all engines must forget the same one.
func TestFullTablesAgree(t *testing.T) {
	for _, keys := range []string{
		"per: src, burst: 3", "per: flow, algorithm: fixed-window",
		"per: [src, dst], algorithm: sliding-window", "per: src, algorithm: sliding-window, slots: 16",
		"per: src, burst: 3, overrides: [{flow: 10.0.0.0/28, group: a}, {flow: 10.0.0.32/27, group: b, " + until(20*time.Second) + "}]",
	} {
		t.Run(keys, func(t *testing.T) {
			p := rules(t, "rate: 3/s, max-flows: 32, "+keys)
			onEveryEngine(t, p, func(t *testing.T, s *subject) {
				twin := variant{engine: inGo.engine, padded: s.variant.padded}.start(t, p)
				s.withoutOracle()
				twin.withoutOracle()
				d := newDraw(1, 0)
				for range scaled(6000, 1500) {
					d.now += d.duration(1, 20*ms)
					n := int(d.magnitude(1, 2000))
					f := frame{at: d.now, src: oneOf(d, source(n), fmt.Sprintf("2001:db8::%x", n))}
					equal(t, f.String(), s.send(f), twin.send(f))
				}
				equal(t, "counters", s.stats(), twin.stats())
				equal(t, "flows", s.flows(""), twin.flows(""))
				if stats := s.stats(); stats.Rules[0].Evicted == 0 || stats.Dropped == (policer.Count{}) {
					t.Errorf("the traffic was too light to show anything: %+v", stats)
				}
			})
		})
	}
}

func TestJudgeAllocatesNothing(t *testing.T) {
	d := newDraw(0, 0)
	s := inGo.start(t, d.policy(40))
	packets := make([]policer.Packet, 5000)
	for i := range packets {
		f := d.frame()
		f.at = time.Duration(i) * ms
		packets[i], _ = f.build()
	}
	equal(t, "allocations", testing.AllocsPerRun(1, func() {
		for _, p := range packets {
			if _, err := s.engine.Judge(p); err != nil {
				t.Fatal(err)
			}
		}
	}), 0)
}
