package conformance

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func (s *subject) ban(bans ...policer.Ban) {
	s.t.Helper()
	s.history = append(s.history, event{func(s *subject) { s.ban(bans...) }, func() string { return fmt.Sprint("ban ", bans) }})
	must(s.t, s.engine.Ban(bans...))
	s.model.Ban(bans...)
}

func (s *subject) unban(bans ...policer.Ban) {
	s.t.Helper()
	s.history = append(s.history, event{func(s *subject) { s.unban(bans...) }, func() string { return fmt.Sprint("unban ", bans) }})
	must(s.t, s.engine.Unban(bans...))
	s.model.Unban(bans...)
}

func TestBansComeBeforeRulesAndEndOnTime(t *testing.T) {
	p := rules(t, "exempt: true, match: {dport: 22}", "per: src, rate: 1/day, burst: 2")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		until := func(end time.Duration) policer.Ban {
			return policer.Ban{Prefix: netip.MustParsePrefix("192.0.2.0/24"), Until: epoch.Add(end)}
		}
		s.want("pass", frame{})
		s.ban(until(time.Second), until(time.Minute))
		s.ban(until(2 * time.Second))
		s.want("drop", frame{dport: 22})
		s.want("drop", frame{fragment: laterFragment})
		s.want("drop", frame{captured: 22})
		s.want("pass", frame{captured: 10})
		s.want("pass", frame{arp: true})
		s.want("pass", frame{src: "c000:200::1"})
		s.want("pass", frame{src: "192.0.3.0", dst: "192.0.2.1"})
		s.want("drop drop", frame{at: time.Minute - 1})
		// The banned packets were not charged.
		s.want("pass drop", frame{at: time.Minute})
		equal(t, "banned", s.stats().Banned.Packets, 5)
	})
}

func TestBansOfEveryLengthEqualTheOracle(t *testing.T) {
	forSeeds(t, 1, func(t *testing.T, seed int) *subject {
		d := newDraw(seed, 13)
		s := inGo.start(t, rules(t, "per: src, rate: 100/s, burst: 1"))
		// An address that differs from one of two in a single bit lies just within or outside many bans.
		near := func(is4 bool) netip.Addr {
			octets := netip.MustParseAddr(map[bool]string{true: "198.51.100.77", false: "2001:db8:a5a5:5a5a:f0f0:f0f:cccc:3333"}[is4]).AsSlice()
			bit := d.IntN(8 * len(octets))
			octets[bit/8] ^= 0x80 >> (bit % 8)
			addr, _ := netip.AddrFromSlice(octets)
			return addr
		}
		var made []policer.Ban
		for round := range scaled(40, 9) {
			addr := near(d.chance(2))
			bits := oneOf(d, d.IntN(addr.BitLen()+1), d.IntN(addr.BitLen()+1), addr.BitLen(), addr.BitLen()/2, 0)
			b := policer.Ban{Prefix: netip.PrefixFrom(addr, bits).Masked(), Dst: d.chance(2)}
			if !d.chance(4) {
				b.Until = epoch.Add(d.now + d.duration(ms, 50*ms))
			}
			s.ban(b)
			if made = append(made, b); round%10 == 9 {
				next := s.policy.Clone()
				next.Monitor = !next.Monitor
				s.change(next)
			}
			for range 10 {
				d.now += time.Duration(d.IntN(2)) * ms
				src := oneOf(d, addr, near(addr.Is4()), near(d.chance(2)))
				s.send(frame{at: d.now, src: src.String(), dst: near(src.Is4()).String()})
			}
			if len(made) > 2 {
				s.unban(made[0])
				made = made[1:]
			}
		}
		if stats := s.stats(); stats.Banned.Packets == 0 || stats.Passed.Packets == 0 {
			t.Errorf("the draw tries too little: %+v", stats)
		}
		return s
	})
}

func TestEachOfAllLengthsOfIPv6BansAtOnce(t *testing.T) {
	onEveryEngine(t, rules(t, "exempt: true"), func(t *testing.T, s *subject) {
		// These two take the first places, and have ended when the packets come.
		all := netip.MustParsePrefix("::/0")
		s.ban(policer.Ban{Prefix: all, Until: epoch.Add(ms)})
		s.ban(policer.Ban{Prefix: all, Dst: true, Until: epoch.Add(ms)})
		// A prefix whose last bit alone is set lies within no other.
		var banned []string
		for bit := range 128 {
			var octets [16]byte
			octets[bit/8] = 0x80 >> (bit % 8)
			prefix := netip.PrefixFrom(netip.AddrFrom16(octets), bit+1)
			s.ban(policer.Ban{Prefix: prefix})
			s.ban(policer.Ban{Prefix: prefix, Dst: true})
			banned = append(banned, prefix.Addr().String())
		}
		s.send(frame{at: ms, src: "::", dst: "::"})
		for _, addr := range banned {
			s.send(frame{at: ms, src: addr, dst: "::"})
			s.send(frame{at: ms, src: "::", dst: addr})
		}
		equal(t, "banned", s.stats().Banned.Packets, 256)
	})
}
