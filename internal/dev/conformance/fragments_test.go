package conformance

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/core/compile"
)

func (f frame) asLater() frame {
	f.fragment = laterFragment
	return f
}

func TestLaterFragmentsFollowTheirFirst(t *testing.T) {
	p := rules(t, "match: {dport: 1}, exempt: true", "match: {dport: 53}, per: flow, rate: 1/day, burst: 3", "match: {dport: 2}, block: true",
		"match: {dport: 3}, per: all, rate: 10/s, burst: 1, action: delay", "match: {dport: 4}, per: all, rate: 1/day, burst: 1, action: dscp=cs1")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		for _, src := range []string{"192.0.2.1", host6} {
			first := frame{src: src, dport: 53, fragment: firstFragment, id: 1, extensions: []uint8{hopByHop, routing}, optionWords: 1}
			s.want("pass", first.asLater()) // No rule with a port sees it yet.
			s.want("pass", first)
			s.want("pass pass pass pass", first.asLater())
			// They were charged to the first one's flow.
			first.id = 2
			s.want("drop", first)
			s.want("drop", first.asLater())
			for _, other := range []frame{{src: src, id: 3}, {src: src, id: 2, vlans: []uint16{1}}} {
				s.want("pass", other.asLater())
			}
		}
		for port, verdicts := range map[uint16][2]string{1: {"pass", "pass"}, 2: {"drop", "drop"}, 3: {"pass 100ms", "100ms"}, 4: {"pass mark", "mark"}} {
			first := frame{dport: port, fragment: firstFragment, id: 100 + port}
			s.want(verdicts[0], first)
			s.want(verdicts[1], first.asLater())
		}
	})
}

func TestADatagramEndsBySizeAndByTime(t *testing.T) {
	onEveryEngine(t, rules(t, "match: {dport: 53}, block: true"), func(_ *testing.T, s *subject) {
		first := frame{dport: 53, fragment: firstFragment, size: 20 + 13107}
		s.want("drop", first)
		s.want("drop drop drop drop pass", first.asLater())
		s.want("drop", first)
		first.at = 30*time.Second - 1
		s.want("drop", first.asLater())
		first.at++
		s.want("pass", first.asLater())
	})
}

// 40 Mbit/s of datagrams of 8,192 bytes meet a limit of 10 Mbit/s for six seconds.
func TestWholeDatagramsGetTheRate(t *testing.T) {
	const datagramBytes, gap = 8192, 8192 * 8 * time.Second / 40e6
	for _, match := range []string{"", "match: {dport: 9}, "} {
		onEveryEngine(t, rules(t, match+"per: src, rate: 10mbit"), func(t *testing.T, s *subject) {
			s.withoutOracle()
			length, delivered := time.Duration(scaled(6000, 300))*ms, 0
			for f := (frame{dport: 9}); f.at < length; f.at, f.id = f.at+gap, f.id+1 {
				passed := 0
				for left := datagramBytes + 8; left > 0; left -= 1480 {
					if f.size, f.fragment = 20+min(left, 1480), laterFragment; left > datagramBytes {
						f.fragment = firstFragment
					}
					passed += s.passes(1, f)
				}
				if passed%6 != 0 {
					t.Fatalf("%d of the 6 fragments of datagram %d passed", passed, f.id)
				}
				delivered += passed / 6 * datagramBytes
			}
			// The rate and the burst of 250 ms, less the headers: 7.7 MB in six seconds.
			if want := int(1.25e6 * (length.Seconds() + 0.25) * datagramBytes / 8320); delivered < want-2*datagramBytes || delivered > want+datagramBytes {
				t.Errorf("%d bytes came in whole datagrams, want about %d", delivered, want)
			}
		})
	}
}

func TestRacingFragmentsShareOneDatagram(t *testing.T) {
	onEachEngineAlone(t, rules(t, "match: {dport: 53}, exempt: true", "block: true"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		first := frame{dport: 53, fragment: firstFragment, size: 20 + 512}
		s.want("pass", first)
		first.size = 20 + 64
		later, _ := first.asLater().build()
		judge, err := s.engine.Racer(epoch)
		must(t, err)
		var passed atomic.Int64
		var racers sync.WaitGroup
		for range 4 {
			racers.Go(func() {
				for range 400 {
					if dropped, err := judge(later.Data); err == nil && !dropped {
						passed.Add(1)
					}
				}
			})
		}
		racers.Wait()
		// A racer that gave up on the lock was dropped, and may have left room.
		for range 1024 {
			if s.passes(1, first.asLater()) == 0 {
				break
			}
			passed.Add(1)
		}
		equal(t, "fragments that followed", passed.Load(), (65535-512)/64)
	})
}

func TestLaterFragmentsOverdrawATotalAndEarnNoPenalty(t *testing.T) {
	first := frame{fragment: firstFragment}
	onEveryEngine(t, rules(t, "per: src, total: 1/s, total-burst: 2"), func(_ *testing.T, s *subject) {
		s.want("pass", first)
		s.want("pass pass pass", first.asLater())
		s.want("drop", frame{src: host6, at: 2 * time.Second})
	})
	onEveryEngine(t, rules(t, "per: src, rate: 1/s, burst: 1, penalty: 1h, penalty-after: 2"), func(_ *testing.T, s *subject) {
		s.want("pass drop", first)
		s.want("drop drop drop", first.asLater())
		s.want("pass", frame{at: time.Second})
	})
}

func TestAChangeInPlaceEndsTheDatagramsUnderWay(t *testing.T) {
	const rule = "match: {dport: 53}, per: src, rate: 1/s, overrides: [{flow: 192.0.2.1, block: true}"
	onEveryEngine(t, rules(t, rule+"]"), func(t *testing.T, s *subject) {
		first := frame{dport: 53, fragment: firstFragment}
		s.want("drop", first)
		s.want("drop", first.asLater())
		s.change(rules(t, rule+", {flow: 192.0.2.2, block: true}]"))
		s.want("pass", first.asLater())
	})
}

// The rule's burst holds a first fragment and two later ones.
const twoLaterFragments = "match: {proto: udp, dport: 9}, per: src, rate: 1kB/day, burst: 2500B"

func TestFragmentsBeforeTheirFirstAreCharged(t *testing.T) {
	p := rules(t, "match: {src: 192.0.2.9}, exempt: true", "match: {sport: 7}, exempt: true", twoLaterFragments,
		"match: {dport: 22}, per: src, rate: 1/day, burst: 1", "match: {dport: 23}, block: true")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		for _, src := range []string{"192.0.2.1", host6} {
			s.want("pass pass drop", frame{src: src, fragment: laterFragment, size: 1000})
			s.want("pass drop", frame{src: src, dport: 9, fragment: firstFragment, size: 500})
		}
		s.want("pass pass pass", frame{src: "192.0.2.9", fragment: laterFragment, size: 1000})
		// An IPv4 receiver tells datagrams apart by their protocol, and an IPv6 receiver does not.
		s.want("pass", frame{proto: gre, fragment: laterFragment, size: 1000, id: 1})
		s.want("drop", frame{src: host6, proto: gre, fragment: laterFragment, size: 1000, id: 1})
	})
}

func TestAFloodOfFirstFragmentsFreesNoLaterOnes(t *testing.T) {
	onEveryEngine(t, rules(t, twoLaterFragments), func(_ *testing.T, s *subject) {
		s.withoutOracle()
		first := frame{dport: 9, fragment: firstFragment}
		s.want("pass", first)
		for id := range uint16(3 * compile.DatagramSets * compile.DatagramWays) {
			s.want("pass", frame{src: "192.0.2.2", fragment: firstFragment, id: id, at: ms})
		}
		first.size = 1000
		s.want("pass pass drop", first.asLater())
	})
}

func TestADecoyFirstFragmentLeadsNoLaterOnes(t *testing.T) {
	onEveryEngine(t, rules(t, twoLaterFragments), func(_ *testing.T, s *subject) {
		s.want("pass", frame{dport: 9, fragment: firstFragment})
		s.want("pass pass", frame{dport: 10, fragment: firstFragment})
		s.want("pass pass drop", frame{fragment: laterFragment, size: 1000})
		s.want("pass", frame{dport: 10, fragment: firstFragment, at: 30 * time.Second})
		s.want("pass", frame{fragment: laterFragment, size: 1000})
	})
}

func TestTinyFirstFragmentsOpenASmallOverdraft(t *testing.T) {
	onEveryEngine(t, rules(t, twoLaterFragments), func(_ *testing.T, s *subject) {
		const firsts = 50
		for id := range uint16(firsts) {
			s.want("pass", frame{dport: 9, fragment: firstFragment, id: id, size: 20 + 8})
		}
		for id := range uint16(firsts) {
			s.want("pass drop", frame{fragment: laterFragment, id: id, size: 20 + 8*128})
		}
	})
}
