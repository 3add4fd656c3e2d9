package conformance

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const fair = ", fair-connections: true"

// A sender offers a steady number of packets a second, on so many connections in turn.
type sender struct {
	frame
	perSecond, connections int
}

// An outcome counts a sender's packets.
type outcome struct{ passed, marked, dropped int }

// offer sends for a time, in steps of 1 ms. The oracle is slow, so it follows only one engine through so many packets.
func (s *subject) offer(from, until time.Duration, senders ...sender) []outcome {
	if testing.Short() || s.variant != (variant{engine: "xdp"}) {
		s.withoutOracle()
	}
	outcomes := make([]outcome, len(senders))
	for at := from; at < until; at += ms {
		for i, one := range senders {
			sentBy := func(at time.Duration) int { return int(at * time.Duration(one.perSecond) / time.Second) }
			for n := sentBy(at); n < sentBy(at+ms); n++ {
				f := one.frame
				f.at, f.sport = at, f.sport+uint16(n%one.connections)
				switch s.send(f).Verdict {
				case policer.Pass:
					outcomes[i].passed++
				case policer.Mark:
					outcomes[i].marked++
				default:
					outcomes[i].dropped++
				}
			}
		}
	}
	return outcomes
}

// call is a tenth of 500 packets a second.
var call = sender{frame{dport: 5004, size: 1000}, 50, 1}

func TestFairConnectionsSpareACall(t *testing.T) {
	for name, heavy := range map[string]sender{
		"a UDP flood":  {frame{size: 1000}, 1000, 1},
		"a TCP stream": {frame{size: 1000, proto: tcp, tos: capable}, 700, 1},
		"20 streams":   {frame{size: 1000, proto: tcp}, 700, 20},
		"aggregates":   {frame{size: 7720, mtu: 1000, proto: tcp}, 100, 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := rules(t, "per: src, rate: 4mbit, action: ecn"+fair)
			onEveryEngine(t, p, func(t *testing.T, s *subject) {
				got := s.offer(0, 2*time.Second, heavy, call)
				equal(t, "the call", got[1], outcome{passed: 100})
				if (got[0].marked > 0) != (heavy.tos == capable) {
					t.Errorf("the heavy sender had %+v", got[0])
				}
				// Rate and burst allow 1,125 packets, and at most an eighth of the burst is kept back.
				segments := max(1, heavy.size/960)
				if all := 100 + segments*(got[0].passed+got[0].marked); all > 1125 || all < 1125-16-2*segments {
					t.Errorf("the flow got %d packets through", all)
				}
			})
		})
	}
}

func TestFairConnectionsSpareACallAtAShare(t *testing.T) {
	rival := sender{frame{src: source(1), size: 1000}, 700, 1}
	onEveryEngine(t, rules(t, "per: src, total: 8mbit, penalty: 1h, penalty-after: 300"+fair), func(t *testing.T, s *subject) {
		heavy := sender{frame{size: 1000, proto: tcp}, 700, 4}
		s.offer(0, 1500*ms, rival, heavy, call)
		got := s.offer(1500*ms, 2500*ms, rival, heavy, call)
		equal(t, "the call", got[2], outcome{passed: 50})
		if own := got[1].passed + got[2].passed; own < 475 || own > 525 || got[0].passed < 475 {
			t.Errorf("got %+v, want about 500 for each flow", got)
		}
	})
}

func TestFairConnectionsSpareACallWhenTheShareHalves(t *testing.T) {
	heavy, rival := sender{frame{size: 1000, proto: tcp}, 1200, 4}, sender{frame{src: source(1), size: 1000}, 1200, 1}
	onEveryEngine(t, rules(t, "per: src, rate: 80mbit, total: 8mbit"+fair), func(t *testing.T, s *subject) {
		s.offer(0, time.Second, heavy, heavy, call)
		equal(t, "the call", s.offer(time.Second, 1600*ms, rival, rival, heavy, call)[3], outcome{passed: 30})
	})
}

func TestThousandsOfConnectionsGainNothingAndHarmNoOtherFlow(t *testing.T) {
	p := rules(t, "per: src, rate: 4mbit"+fair)
	download, crowd := sender{frame{size: 1000, proto: tcp}, 700, 1}, sender{frame{src: source(1), size: 1000}, 2000, 2000}
	alone := inGo.start(t, p).offer(0, time.Second, download, call)
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		got := s.offer(0, time.Second, download, call, crowd)
		equal(t, "the other flow", got[:2], alone)
		if got[2].passed > 625 {
			t.Errorf("%d packets passed, and rate and burst allow 625", got[2].passed)
		}
	})
}

func TestFairConnectionsLeaveAQuarterOfTheBurstAlone(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 100/s, burst: 96, action: ecn"+fair), func(_ *testing.T, s *subject) {
		for _, at := range []time.Duration{0, 720 * ms} {
			s.wantPasses(72, 72, frame{at: at, proto: tcp, tos: capable})
		}
		// A lone connection is marked from there on, and dropped from seven eighths.
		lone := frame{at: 720 * ms, proto: tcp, tos: capable}
		s.want(strings.Repeat("mark ", 12)+"drop", lone)
		// The rest is there for lighter connections, and no more than that.
		for port := range uint16(10) {
			s.want("pass", frame{at: lone.at, sport: 1 + port})
		}
		passed := 10
		for port := range uint16(100) {
			passed += s.passes(1, frame{at: lone.at, sport: 100 + port})
		}
		if passed > 12 {
			s.fail("%d packets fitted into an eighth of the burst", passed)
		}
	})
}

func TestTheHeaviestConnectionEarnsAPenalty(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/s, burst: 8, penalty: 1min"+fair), func(_ *testing.T, s *subject) {
		s.wantPasses(7, 8, frame{proto: tcp})
		s.want("drop", frame{at: 59 * time.Second, sport: 1})
	})
}

// Bursts in other drawn policies are too small for the counts to matter much.
func TestDrawnConnectionsAgreeWithTheOracle(t *testing.T) {
	const keys = "per: all, rate: 4mbit, action: ecn"
	onEveryEngine(t, rules(t, keys+fair), func(t *testing.T, s *subject) {
		random := rand.New(rand.NewPCG(1, 2))
		var at time.Duration
		for i := range scaled(2000, 300) {
			at += time.Duration(random.Int64N(int64(2 * ms)))
			s.send(frame{
				at: at, src: []string{"192.0.2.1", "2001:db8::1"}[i%2], sport: uint16(random.IntN(1 + random.IntN(16))),
				proto: []uint8{tcp, udp}[random.IntN(2)], size: 100 + random.IntN(1400), tos: uint8(random.IntN(2)),
				fragment: []fragmentPart{0, 0, 0, 0, firstFragment, laterFragment}[random.IntN(6)],
			})
			if i == 1000 {
				s.change(rules(t, keys+fair+", burst: 100kB"))
			}
		}
	})
}
