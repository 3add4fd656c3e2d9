package fairness

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// A replay sends a tree's packets through the Go engine.
type replay struct {
	*Tree
	engine  *userspace.Engine
	random  *rand.Rand
	senders []sender
	// The packets of each stride are put in their order, and then sent.
	now, stride time.Duration
	header      [20]byte
	err         error
}

type sender struct {
	// next is when the flow sends its next packet. An on-off sender begins its next cycle at offUntil.
	next, offUntil, cycle time.Duration
	sent, passed          int
}

func (s sender) lostPercent() float64 {
	return 100 * float64(s.sent-s.passed) / float64(max(s.sent, 1))
}

func (t *Tree) newReplay(stride time.Duration) (*replay, error) {
	policy, err := t.policy()
	if err != nil {
		return nil, err
	}
	return t.replayUnder(policy, stride)
}

func (t *Tree) replayUnder(policy *policer.Policy, stride time.Duration) (_ *replay, err error) {
	r := &replay{Tree: t, random: rand.New(rand.NewPCG(t.seed, 0)), stride: stride}
	// This is an IPv4 header of an experimental protocol, which needs nothing after it.
	r.header = [20]byte{0: 0x45, 8: 64, 9: 253}
	_, shares := t.fairRates(t.offers(half))
	for i, f := range t.flows {
		cycle := f.interval()
		if f.pattern == onOff {
			// A flow that paused for longer than its credit lasts would not be due its mean rate.
			seconds := float64(8*f.packetBytes) / min(shares[i], float64(f.offered))
			cycle = max(100*time.Millisecond, time.Duration(seconds*float64(time.Second)))
		}
		first := time.Duration(r.random.Int64N(int64(cycle)))
		r.senders = append(r.senders, sender{next: first, offUntil: first + cycle, cycle: cycle})
	}
	r.engine, err = userspace.New(policy)
	return r, err
}

func (f *flow) interval() time.Duration {
	return time.Second * time.Duration(f.packetBytes) / time.Duration(f.offered)
}

// schedule moves a sender on to its next packet.
func (r *replay) schedule(f *flow, s *sender) {
	switch f.pattern {
	case poisson:
		s.next += time.Duration(r.random.ExpFloat64() * float64(f.interval()))
	case onOff:
		s.next += f.interval() * 3 / 10
		for off := s.cycle * 7 / 10; s.next >= s.offUntil-off; s.offUntil += s.cycle {
			s.next += off
		}
	default:
		s.next += f.interval()
	}
}

// run has some of the flows send for a time.
func (r *replay) run(sends func(flow int) bool, length time.Duration) {
	type arrival struct {
		at   time.Duration
		flow int
	}
	var arrivals []arrival
	for end := r.now + length; r.now < end; {
		r.now, arrivals = min(r.now+r.stride, end), arrivals[:0]
		for i := range r.senders {
			for s := &r.senders[i]; s.next < r.now; r.schedule(&r.flows[i], s) {
				if sends(i) {
					arrivals = append(arrivals, arrival{s.next, i})
				}
			}
		}
		slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Or(cmp.Compare(a.at, b.at), a.flow-b.flow) })
		for _, a := range arrivals {
			r.send(a.flow, a.at)
		}
	}
}

func (r *replay) send(flow int, at time.Duration) {
	bytes, source := r.flows[flow].packetBytes, address(flow).As4()
	r.header[2], r.header[3] = byte(bytes>>8), byte(bytes)
	copy(r.header[12:], source[:])
	d, err := r.engine.Judge(policer.Packet{Time: time.Unix(1e9, int64(at)), Data: r.header[:], Length: bytes, Link: policer.LinkIP})
	r.err = cmp.Or(r.err, err)
	r.senders[flow].sent++
	if d.Verdict == policer.Pass {
		r.senders[flow].passed++
	}
}
