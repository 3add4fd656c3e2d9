package conformance

import (
	"testing"

	"github.com/weir/weir/policer"
)

func TestTwoRateMarker(t *testing.T) {
	p := rules(t, "per: src, rate: 10/s, burst: 2, action: dscp=af12", "per: src, rate: 20/s, burst: 4")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) { s.want("pass pass mark mark drop drop", frame{}) })
}

func TestDropChargesNoRule(t *testing.T) {
	p := rules(t, "per: src, rate: 1/s, burst: 2", "per: all, rate: 100/s, burst: 1")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.want("pass drop", frame{})
		s.want("drop", frame{src: "192.0.2.3"})
		s.want("pass", frame{at: 10 * ms})
		s.want("drop", frame{at: 20 * ms})
		s.want("pass", frame{at: 20 * ms, src: "192.0.2.2"})
		equal(t, "flows, among which a dropped newcomer is not", len(s.flows("a")), 2)
	})
}

// The kernel engines check that their bytes are Rewrite's, so this holds for those too.
func TestMarksRewriteOnlyTheirBits(t *testing.T) {
	const ef, ce = 46 << 2, 3
	shapes := []frame{
		{}, {optionWords: 10}, {vlans: []uint16{5, 6}}, {labels: 3}, {pppoe: true}, {link: policer.LinkIP},
		{src: "2001:db8::1"}, {src: "2001:db8::1", vlans: []uint16{5}, extensions: []uint8{hopByHop}},
	}
	for name, c := range map[string]struct {
		rules []string
		set   func(tos uint8) uint8
	}{
		"dscp": {[]string{"dscp=ef"}, func(tos uint8) uint8 { return ef | tos&ce }},
		"ecn":  {[]string{"ecn"}, func(tos uint8) uint8 { return tos | ce }},
		"both": {[]string{"dscp=cs1", "ecn", "dscp=ef"}, func(uint8) uint8 { return ef | ce }},
	} {
		t.Run(name, func(t *testing.T) {
			for i, action := range c.rules {
				// The first packet uses up the burst, and a further one has room for all the rest.
				c.rules[i] = "per: all, rate: 1kB/day, burst: 1MB, action: " + action
			}
			onEveryEngine(t, rules(t, c.rules...), func(t *testing.T, s *subject) {
				s.wantPasses(20, 20, frame{size: 50_000})
				for _, f := range shapes {
					for tos := 0; tos < 256; tos += scaled(1, 13) {
						f.tos = uint8(tos)
						if name != "dscp" && tos&ce == 0 {
							s.want("drop", f)
							continue
						}
						got, _ := f.build()
						s.send(f).Rewrite(got)
						f.tos = c.set(f.tos)
						want, _ := f.build()
						equal(t, f.String(), got.Data, want.Data)
					}
				}
			})
		})
	}
}

func TestLaterMarkAndLongerWaitWin(t *testing.T) {
	p := rules(t,
		"per: all, rate: 1/s, burst: 1, action: mark=0x207/0xfff",
		"per: all, rate: 100/s, burst: 2, action: delay",
		"per: all, rate: 1/s, burst: 1, action: mark=0x100/0xf00",
		"per: all, rate: 20/s, burst: 2, action: delay")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		size := policer.Count{Packets: 1, Bytes: 100}
		s.want("pass", frame{})
		equal(t, "two marks", s.send(frame{}),
			policer.Decision{Verdict: policer.Mark, Rule: "a", Size: size, Mark: 0x107, MarkMask: 0xfff})
		equal(t, "two marks and two waits", s.send(frame{}),
			policer.Decision{Verdict: policer.Delay, Rule: "b", Size: size, Mark: 0x107, MarkMask: 0xfff, Delay: 50 * ms})
		s.want("100ms", frame{})
		equal(t, "a wait past max-delay", s.send(frame{}), policer.Decision{Verdict: policer.Drop, Rule: "d", Size: size})
	})
}

func TestCountPassesAndIsNotCharged(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 10/s, burst: 1, action: count"), func(t *testing.T, s *subject) {
		s.wantPasses(5, 5, frame{})
		s.wantPasses(1, 1, frame{at: 100 * ms})
		equal(t, "exceeded", s.stats().Rules[0].Exceeded, policer.Count{Packets: 4, Bytes: 400})
	})
}

func TestMonitorCountsTheSameAndChangesNothing(t *testing.T) {
	p := rules(t, "per: src, rate: 10/s, burst: 1, action: dscp=cs1", "per: src, rate: 10/s, burst: 2, action: delay")
	p.Monitor = true
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		for _, verdict := range []policer.Verdict{policer.Pass, policer.Mark, policer.Delay, policer.Drop} {
			d := s.send(frame{})
			equal(t, "verdict", d.Verdict, verdict)
			equal(t, "forwarded", d.Forwarded(), true)
			got, _ := frame{}.build()
			want, _ := frame{}.build()
			d.Rewrite(got)
			equal(t, "bytes", got.Data, want.Data)
		}
	})
}
