package conformance

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func TestOneIPv6HostHasOneAllowance(t *testing.T) {
	for per, want := range map[string]int{"src": 3, "flow": 1000} {
		onEveryEngine(t, rules(t, "rate: 1/h, burst: 3, per: "+per), func(t *testing.T, s *subject) {
			passed := 0
			for i := range 1000 {
				passed += s.passes(1, frame{src: fmt.Sprintf("2001:db8::%x:1", i)})
			}
			equal(t, "passed per "+per, passed, want)
			s.want("pass", frame{src: "2001:db8:0:1::1"})
		})
	}
}

func TestDeepHeadersGetRoundNeitherRulesNorBans(t *testing.T) {
	behindTags := frame{vlans: make([]uint16, 5)}
	behindOptions := frame{src: host6, dport: 53, extensions: bytes.Repeat([]byte{destinationOpt}, 9)}
	p := rules(t, "match: {dport: 53}, block: true")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.want("drop", behindOptions)
		s.want("drop", behindTags)

		lenient := p.Clone()
		lenient.PassUnparsed = true
		s.change(lenient)
		s.want("pass", behindOptions)
		s.want("pass", behindTags)
		bans := []policer.Ban{{Prefix: netip.MustParsePrefix("192.0.2.1/32")}, {Prefix: netip.MustParsePrefix("2001:db8::/64")}}
		s.ban(bans...)
		s.want("drop", behindOptions)
		s.want("drop", behindTags)
		s.want("pass", frame{arp: true})
		equal(t, "banned", s.stats().Banned.Packets, 2)
		s.unban(bans...)
		s.want("pass", behindTags)
	})
}

func TestBansHoldUnderMonitor(t *testing.T) {
	p := rules(t, "block: true")
	p.Monitor = true
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.ban(policer.Ban{Prefix: netip.MustParsePrefix("192.0.2.1/32")})
		equal(t, "a banned packet is forwarded", s.send(frame{}).Forwarded(), false)
		equal(t, "one behind five tags is", s.send(frame{vlans: make([]uint16, 5)}).Forwarded(), false)
		equal(t, "a blocked packet is", s.send(frame{src: "192.0.2.2"}).Forwarded(), true)
	})
}

// behind returns an Ethernet frame with these words from its type on, and then the bytes.
func behind(header []uint16, payload ...byte) policer.Packet {
	return policer.Packet{Time: epoch, Data: slices.Concat(make([]byte, 12), words(header...), payload)}
}

var (
	toPort53, _     = frame{link: policer.LinkIP, dport: 53}.build()
	inSNAP          = behind([]uint16{108, 0xaaaa, 0x0300, 0, 0x0800}, toPort53.Data...)
	inCompressedPPP = behind([]uint16{0x8864, 0x1100, 1, 101}, append([]byte{0x21}, toPort53.Data...)...)
)

func TestOnlyIPIsPolicedWhateverWrapsIt(t *testing.T) {
	const mpls, lastLabel = 0x8847, 0x0140
	rest := make([]byte, 60)
	others := map[string]policer.Packet{
		"LLDP":                         behind([]uint16{0x88cc}, rest...),
		"spanning tree":                behind([]uint16{38, 0x4242, 0x0300}, rest...),
		"CDP":                          behind([]uint16{68, 0xaaaa, 0x0300, 0x000c, 0x2000}, rest...),
		"PPPoE discovery":              behind([]uint16{0x8863, 0x1109, 0, 4}, rest...),
		"LCP":                          behind([]uint16{0x8864, 0x1100, 1, 10, 0xc021}, rest...),
		"a pseudowire to 40:00:00:...": behind([]uint16{mpls, 1, lastLabel, 0x4000, 0}, rest...),
		"a pseudowire to 48:00:99:...": behind([]uint16{mpls, 1, lastLabel, 0x4800, 0x9900}, rest...),
		"a pseudowire to 60:...:99:00": behind([]uint16{mpls, 1, lastLabel, 0x6000, 0, 0x9900, 0x00ff}, rest...),
	}
	onEveryEngine(t, rules(t, "match: {dport: 53}, block: true"), func(t *testing.T, s *subject) {
		s.want("pass", frame{labels: 16})
		s.withoutOracle()
		for name, p := range others {
			d, err := s.engine.Judge(p)
			must(t, err)
			equal(t, name, d.Verdict, policer.Pass)
		}
		equal(t, "not IP", s.stats().NonIP.Packets, uint64(len(others)))
		for _, p := range []policer.Packet{inSNAP, inCompressedPPP} {
			d, err := s.engine.Judge(p)
			must(t, err)
			equal(t, "the rule that dropped it", d.Rule, "a")
		}
	})
}

func TestNeighbourDiscoveryCarriesNoTraffic(t *testing.T) {
	p := rules(t, "per: all, rate: 1/day, burst: 3")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		solicit := func(src, dst string, size int, at time.Duration) frame {
			return frame{src: src, dst: dst, proto: icmpv6, icmpType: 135, hopLimit: 255, size: size, at: at}
		}
		const neighbour, remote, group = "2001:db8::2", "2001:db8:1::2", "ff02::1:ff00:2"
		s.wantPasses(3, 200, solicit(host6, neighbour, 1300, 0))
		for _, ends := range [][2]string{{host6, neighbour}, {host6, group}, {"::", group}, {"fe80::1", remote}, {host6, "fe80::2"}} {
			s.want("pass", solicit(ends[0], ends[1], 128, 0))
			s.want("drop", solicit(ends[0], ends[1], 129, 0))
		}
		s.want("drop", solicit(host6, remote, 72, 0))
		s.want("drop", solicit(host6, "ff0e::1", 72, 0))
		routed := solicit(host6, neighbour, 72, 0)
		routed.extensions = []uint8{routing}
		s.want("drop", routed)

		// One source's flood leaves room for its neighbours, and a change refills nothing.
		s.wantPasses(20, 200, solicit(host6, group, 72, time.Second))
		s.change(rules(t, "per: all, rate: 2/day, burst: 3"))
		s.want("drop", solicit(host6, group, 72, time.Second))
		s.want("pass", solicit(neighbour, group, 72, time.Second))
		s.want("pass drop", solicit(host6, group, 72, time.Second+50*ms))

		passed := 0
		for i := range 200 {
			passed += s.passes(1, solicit(fmt.Sprintf("fe80::%x", i), group, 72, 3*time.Second))
		}
		equal(t, "passed from 200 sources", passed, 100)

		advertisement := solicit("fe80::1", "ff02::1", 1280, 5*time.Second)
		advertisement.icmpType = 134
		s.want("pass pass drop", advertisement)
	})
}
