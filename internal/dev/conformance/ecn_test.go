package conformance

import (
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const capable = 0b10

// forwarded sends ECN-capable packets at 100/s. It returns how many got through, and how many of those were marked.
func (s *subject) forwarded(from, until time.Duration) (all, marked int) {
	for at := from; at < until; at += 10 * ms {
		switch s.send(frame{at: at, tos: capable}).Verdict {
		case policer.Mark:
			marked++
			all++
		case policer.Pass:
			all++
		default:
		}
	}
	return all, marked
}

func TestECNMarksAFurtherBurstAndHoldsTheRate(t *testing.T) {
	for _, keys := range []string{
		"burst: 3", "burst: 3, algorithm: leaky-bucket", "algorithm: fixed-window",
		"algorithm: sliding-window", "algorithm: sliding-window, slots: 4",
	} {
		t.Run(keys, func(t *testing.T) {
			onEveryEngine(t, rules(t, "per: src, rate: 3/s, action: ecn, "+keys), func(t *testing.T, s *subject) {
				s.want("pass pass pass drop", frame{})
				s.want("mark mark mark drop", frame{tos: capable})
				s.forwarded(0, 1505*ms)
				all, marked := s.forwarded(1510*ms, 4510*ms)
				equal(t, "packets in 3 s, and marked ones", [2]int{all, marked}, [2]int{9, 9})

				// TCP's retransmissions are not ECN-capable. They may add to a debt, but not begin one.
				s.want("pass pass pass drop", frame{at: 8 * time.Second, proto: tcp})
				s.want("mark", frame{at: 8 * time.Second, proto: tcp, tos: capable})
				s.want("drop", frame{at: 8 * time.Second})
				s.want("pass pass drop", frame{at: 8 * time.Second, proto: tcp})
			})
		})
	}
}

func TestECNMarksAFlowOverItsShareAndKeepsTheTotal(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1000/s, total: 20/s, total-burst: 20, action: ecn"), func(t *testing.T, s *subject) {
		s.forwarded(0, 4*time.Second)
		if all, marked := s.forwarded(4*time.Second, 6*time.Second); all < 38 || all > 42 || marked != all {
			t.Errorf("%d packets got through in 2 s, %d of them marked; want about 40, all marked", all, marked)
		}
		s.reset("a")
		for i := range 22 {
			s.want(map[bool]string{true: "pass", false: "drop"}[i < 20], frame{at: 6 * time.Second, src: source(i), tos: capable})
		}
	})
}

func TestECNDropsWhatItCannotCharge(t *testing.T) {
	p := rules(t, "per: src, rate: 1/s, burst: 1, action: ecn, penalty: 1min, new-flows: 1/day")
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.want("pass mark", frame{tos: capable})
		equal(t, "penalties after a mark", s.stats().Rules[0].Penalties, 0)
		s.want("drop", frame{tos: capable})
		s.want("drop", frame{at: time.Minute - 1, tos: capable})
		s.want("pass", frame{at: time.Minute, tos: capable})
		equal(t, "new flows", s.onceEach(0, 9, time.Minute), 4)
		s.want("drop", frame{at: time.Minute, src: source(9), tos: capable})
	})
}

func TestECNsDebtOutlastsAChange(t *testing.T) {
	onEveryEngine(t, rules(t, "per: src, rate: 1/s, burst: 3, action: ecn"), func(t *testing.T, s *subject) {
		s.want("pass pass pass mark mark", frame{tos: capable})
		s.change(rules(t, "per: src, rate: 2/s, burst: 3, action: ecn"))
		s.want("mark drop", frame{tos: capable})
	})
}

func TestECNChargesEveryFragment(t *testing.T) {
	p := rules(t, "per: src, rate: 1/s, burst: 2, action: ecn")
	onEveryEngine(t, p, func(_ *testing.T, s *subject) {
		s.want("pass pass", frame{})
		s.want("mark", frame{tos: capable, fragment: firstFragment})
		s.want("mark mark", frame{tos: capable, fragment: laterFragment})
		s.want("drop", frame{at: 2*time.Second - 1, tos: capable})
		s.want("mark drop", frame{at: 2 * time.Second, tos: capable})
	})
}
