package fairness

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// Figures are in per cent. An error is the distance of a flow's rate from its fair one.
type Figures struct {
	// MedianError and WorstError are among the flows that offer more than their fair rate.
	MedianError, WorstError float64
	// Used is what all flows got, of what fairness gives them.
	Used float64
	// LightLoss is what the other flows lost, together.
	LightLoss float64
	// AfterStop and AfterStart are the worst errors of the flows that go on, from 1 to 2.5 s after
	// half of all flows stopped, and after they started again. The others are from 3 to 5 s after all began.
	AfterStop, AfterStart float64
}

// Targets returns the bounds that the figures are to keep.
func Targets() Figures {
	return Figures{MedianError: 2, WorstError: 5, Used: 99, LightLoss: 0.1, AfterStop: 10, AfterStart: 10}
}

// MissATarget reports whether any of the figures is past its bound.
func (f Figures) MissATarget() bool { return Worse(f, Targets()) != Targets() }

// Worse returns the worse of each figure.
func Worse(a, b Figures) Figures {
	return Figures{
		MedianError: max(a.MedianError, b.MedianError), WorstError: max(a.WorstError, b.WorstError),
		Used: min(a.Used, b.Used), LightLoss: max(a.LightLoss, b.LightLoss),
		AfterStop: max(a.AfterStop, b.AfterStop), AfterStart: max(a.AfterStart, b.AfterStart),
	}
}

func all(int) bool { return true }

func half(flow int) bool { return flow%2 == 0 }

// Measure replays the tree's flows through the Go engine. A flow that offers a little over its share
// takes long to spend its burst of 250 ms, so over a shorter watch it would be further ahead.
func (t *Tree) Measure() (f Figures, err error) {
	r, err := t.newReplay()
	if err != nil {
		return f, err
	}
	steady := r.phase(all, 3*time.Second, 2*time.Second)
	stopped := r.phase(half, time.Second, 3*time.Second/2)
	started := r.phase(all, time.Second, 3*time.Second/2)

	var errors []float64
	var got, fair, lightOffered, lightGot float64
	for i, o := range steady {
		if got, fair = got+o.got, fair+o.fair; o.light {
			lightOffered, lightGot = lightOffered+o.offered, lightGot+o.got
		} else {
			errors = append(errors, o.error())
		}
		if half(i) {
			f.AfterStop, f.AfterStart = max(f.AfterStop, stopped[i].error()), max(f.AfterStart, started[i].error())
		}
	}
	slices.Sort(errors)
	f.MedianError, f.WorstError = errors[len(errors)/2], errors[len(errors)-1]
	f.Used, f.LightLoss = 100*got/fair, 100*(lightOffered-lightGot)/max(lightOffered, 1)
	return f, r.err
}

// An outcome is what a flow offered and got while it was watched, and its fair part of that, in bytes.
type outcome struct {
	offered, got, fair float64
	light              bool
}

func (o outcome) error() float64 { return 100 * math.Abs(o.got/o.fair-1) }

type replay struct {
	*Tree
	engine *userspace.Engine
	now    time.Duration
	// next is when each flow sends its next packet.
	next []time.Duration
	err  error
}

func (t *Tree) newReplay() (*replay, error) {
	policy, err := t.policy()
	if err != nil {
		return nil, err
	}
	r, random := &replay{Tree: t}, rand.New(rand.NewPCG(t.seed, 0))
	for _, f := range t.flows {
		r.next = append(r.next, time.Duration(random.Int64N(int64(f.interval()))))
	}
	r.engine, err = userspace.New(policy)
	return r, err
}

func (f *flow) interval() time.Duration {
	return time.Second * time.Duration(f.packetBytes) / time.Duration(f.offered)
}

// phase has some of the flows send, and watches them after a while.
func (r *replay) phase(sends func(flow int) bool, settle, watch time.Duration) []outcome {
	outcomes := make([]outcome, len(r.flows))
	r.run(sends, settle, outcomes)
	clear(outcomes)
	r.run(sends, watch, outcomes)
	for i, rate := range r.fairRates(sends) {
		o := &outcomes[i]
		if o.fair, o.light = rate*watch.Seconds(), rate == float64(r.flows[i].offered); o.light {
			o.fair = o.offered
		}
	}
	return outcomes
}

// run sends the packets of each millisecond in their order.
func (r *replay) run(sends func(flow int) bool, length time.Duration, outcomes []outcome) {
	type arrival struct {
		at   time.Duration
		flow int
	}
	var arrivals []arrival
	// This is an IPv4 header of an experimental protocol, which needs nothing after it.
	header := [20]byte{0: 0x45, 8: 64, 9: 253}
	for end := r.now + length; r.now < end; {
		r.now, arrivals = r.now+time.Millisecond, arrivals[:0]
		for i := range r.next {
			for ; r.next[i] < r.now; r.next[i] += r.flows[i].interval() {
				if sends(i) {
					arrivals = append(arrivals, arrival{r.next[i], i})
				}
			}
		}
		slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Or(int(a.at-b.at), a.flow-b.flow) })
		for _, a := range arrivals {
			bytes, source := r.flows[a.flow].packetBytes, address(a.flow).As4()
			header[2], header[3] = byte(bytes>>8), byte(bytes)
			copy(header[12:], source[:])
			d, err := r.engine.Judge(policer.Packet{Time: time.Unix(1e9, int64(a.at)), Data: header[:], Length: bytes, Link: policer.LinkIP})
			r.err = cmp.Or(r.err, err)
			if outcomes[a.flow].offered += float64(bytes); d.Verdict == policer.Pass {
				outcomes[a.flow].got += float64(bytes)
			}
		}
	}
}
