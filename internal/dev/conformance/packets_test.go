package conformance

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

// aggregate is 44 segments of 1,448 bytes behind 52 bytes of headers: 66,000 bytes on the wire.
func aggregate(at time.Duration) frame {
	return frame{at: at, proto: tcp, tcpOptionWords: 3, size: 52 + 44*1448, mtu: 1500}
}

func TestSizes(t *testing.T) {
	onEveryEngine(t, rules(t, "per: flow, rate: 1tbit"), func(t *testing.T, s *subject) {
		for _, c := range []struct {
			frame          frame
			packets, bytes uint64
		}{
			{aggregate(0), 44, 66000},
			{frame{size: 1501, mtu: 1500}, 2, 1529},
			{frame{size: 1500, mtu: 1500}, 1, 1500},
			{frame{size: 3000, mtu: 1500, proto: gre}, 1, 3000},
			{frame{size: 32 + 2*1468, mtu: 1500, proto: sctp}, 2, 3000},
			{frame{size: 48 + 2000, mtu: 1048, src: host6}, 2, 2096},
			{frame{size: 200_000, proto: tcp}, 1, 200_000},
			{frame{size: 28, padding: 18}, 1, 28},
			{frame{size: 28, padding: 19}, 1, 47},
			{frame{size: 1400, captured: 24}, 1, 1400},
			{frame{size: 700, vlans: []uint16{1, 2, 3, 4}, labels: 8}, 1, 700},
			{frame{size: 700, vlans: []uint16{1}, pppoe: true}, 1, 700},
		} {
			equal(t, c.frame.String(), s.send(c.frame).Size, policer.Count{Packets: c.packets, Bytes: c.bytes})
		}
	})
}

func TestAggregatesLargerThanTheAllowanceAverageTheRate(t *testing.T) {
	for _, keys := range []string{
		"burst: 16kB", "burst: 16kB, algorithm: leaky-bucket", "window: 16ms, algorithm: fixed-window",
		"window: 16ms, algorithm: sliding-window", "window: 16ms, algorithm: sliding-window, slots: 4",
	} {
		t.Run(keys, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, rate: 1MB/s, "+keys), func(t *testing.T, s *subject) {
				for at := time.Duration(0); at < 2*time.Second; at += ms {
					s.send(aggregate(at))
				}
				if got := s.stats().Passed.Bytes; math.Abs(float64(got)-2e6) > 16_000+66_000 {
					t.Errorf("%d bytes passed in 2 s at 1 MB/s", got)
				}
			})
		})
	}
}

func TestLaterFragmentIsChargedToItsSource(t *testing.T) {
	p := rules(t, "match: {dport: 53}, block: true", "per: [src, dport], rate: 1/day, burst: 2")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		for _, src := range []string{"192.0.2.1", host6} {
			s.want("pass", frame{src: src, dport: 53, fragment: laterFragment})
			s.want("pass drop", frame{src: src, dport: 0})
		}
	})
}

func TestNeighboursAreFoundThroughAnEmptyBucket(t *testing.T) {
	onEveryEngine(t, rules(t, "per: all, rate: 1/day, burst: 1"), func(t *testing.T, s *subject) {
		s.want("pass drop", frame{})
		s.want("pass", frame{arp: true})
		for icmpType, verdict := range map[uint8]string{132: "drop", 133: "pass", 135: "pass", 137: "pass", 138: "drop"} {
			s.want(verdict, frame{src: host6, dst: "ff02::1", proto: icmpv6, icmpType: icmpType, hopLimit: 255})
			s.want("drop", frame{src: host6, dst: "ff02::1", proto: icmpv6, icmpType: icmpType, hopLimit: 254})
			s.want("drop", frame{proto: icmpv6, icmpType: icmpType, hopLimit: 255})
		}
		equal(t, "non-IP packets", s.stats().NonIP.Packets, 1)
	})
}

func TestLinkTypesCountAlike(t *testing.T) {
	onEveryEngine(t, rules(t, "per: flow, rate: 1kB/day, burst: 3000B"), func(_ *testing.T, s *subject) {
		for _, src := range []string{"192.0.2.1", host6} {
			for link := policer.LinkEthernet; link <= policer.LinkPPP; link++ {
				s.want("pass", frame{src: src, link: link, sport: 1, dport: 2, size: 500})
			}
			s.want("drop", frame{src: src, sport: 1, dport: 2, size: 48})
		}
	})
}

func TestUnparsed(t *testing.T) {
	built := func(f frame) policer.Packet {
		p, _ := f.build()
		return p
	}
	const ethernet = 14
	with := func(f frame, offset int, value byte) policer.Packet {
		p := built(f)
		p.Data[ethernet+offset] = value
		return p
	}
	cut := func(f frame, length int) policer.Packet {
		return policer.Packet{Time: epoch, Data: built(f).Data[:length]}
	}
	packets := map[string]policer.Packet{
		"five tags":                 built(frame{vlans: []uint16{1, 2, 3, 4, 5}}),
		"17 labels":                 built(frame{labels: 17}),
		"two fragment headers":      built(frame{src: host6, extensions: []uint8{fragmentHeader}, fragment: firstFragment}),
		"flags in a trailer":        with(frame{proto: tcp, fragment: firstFragment}, 3, 28),
		"flags in a later fragment": with(frame{proto: tcp, fragment: laterFragment}, 7, 1),
		"nine extensions":           built(frame{src: host6, extensions: bytes.Repeat([]byte{destinationOpt}, 9)}),
		"cut Ethernet":              cut(frame{}, ethernet-1),
		"cut tag":                   cut(frame{vlans: []uint16{1}}, ethernet+3),
		"cut IPv4":                  cut(frame{}, ethernet+19),
		"cut IPv6":                  cut(frame{src: host6}, ethernet+39),
		"cut extension":             cut(frame{src: host6, extensions: []uint8{hopByHop}}, ethernet+41),
		"short TCP":                 cut(frame{proto: tcp}, ethernet+20+19),
		"short UDP":                 cut(frame{}, ethernet+20+7),
		"short SCTP":                cut(frame{proto: sctp}, ethernet+20+11),
		"short ICMPv6":              cut(frame{src: host6, proto: icmpv6}, ethernet+40+3),
		"wrong version":             with(frame{}, 0, 0x55),
		"IPv4 under IPv6 type":      with(frame{src: host6}, 0, 0x45),
		"header length of 16":       with(frame{}, 0, 0x44),
	}
	for _, want := range []policer.Verdict{policer.Pass, policer.Drop} {
		t.Run(want.String(), func(t *testing.T) {
			p := rules(t, "per: src, rate: 1/s, burst: 100")
			p.PassUnparsed = want == policer.Pass
			onEveryEngine(t, p, func(t *testing.T, s *subject) {
				// What only a capture has cut short is counted, and never dropped for that.
				for _, captured := range []int{1, 20 + 3, 20 + 13, 20 + 14} {
					s.want("pass", frame{proto: tcp, captured: captured})
				}
				s.want("pass", frame{src: host6, extensions: []uint8{hopByHop}, captured: 41})
				equal(t, "unparsed", s.stats().Unparsed.Packets, 4)
				s.withoutOracle()
				for name, packet := range packets {
					before := s.stats().Unparsed.Packets
					d, err := s.engine.Judge(packet)
					must(t, err)
					equal(t, name+": verdict and rule", d.Verdict.String()+d.Rule, want.String())
					equal(t, name+": unparsed", s.stats().Unparsed.Packets, before+1)
				}
			})
		})
	}
}

func TestUnparsedIsPolicedByWhatCouldBeRead(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/day, burst: 1"), func(_ *testing.T, s *subject) {
		s.want("pass", frame{})
		s.want("drop", frame{captured: 22})
		s.want("pass", frame{captured: 19})
		s.want("drop", frame{src: "0.0.0.0"})
	})
}
