package fairness

import (
	"math"
	"slices"
	"time"
)

// Figures are in per cent. An error is the distance of a flow's rate from its fair one.
type Figures struct {
	// MedianError is among the flows that offer more than their fair rate, and WorstError among all.
	MedianError, WorstError float64
	// Used is what all flows got, of what fairness gives them.
	Used float64
	// LightLoss is the most that a flow under half of its share lost, and GuaranteedLoss the most that one within its
	// guarantee did. They cover the whole run, with its starts and stops.
	LightLoss, GuaranteedLoss float64
	// AfterChange is the worst error of the flows that go on, from 1 to 2.5 periods after half of all flows stopped, or
	// started again. It is zero for a tree with close calls.
	AfterChange float64
}

// Targets returns the bounds that the figures are to keep.
func Targets() Figures {
	return Figures{MedianError: 2, WorstError: 5, Used: 99, LightLoss: 0.5, GuaranteedLoss: 0.1, AfterChange: 10}
}

// MissATarget reports whether any of the figures is past its bound.
func (f Figures) MissATarget() bool { return Worse(f, Targets()) != Targets() }

// MissWhenSteady is MissATarget for the errors and the use while the same flows send.
func (f Figures) MissWhenSteady() bool {
	return Figures{MedianError: f.MedianError, WorstError: f.WorstError, Used: f.Used}.MissATarget()
}

// Worse returns the worse of each figure.
func Worse(a, b Figures) Figures {
	return Figures{
		MedianError: max(a.MedianError, b.MedianError), WorstError: max(a.WorstError, b.WorstError), Used: min(a.Used, b.Used),
		LightLoss: max(a.LightLoss, b.LightLoss), GuaranteedLoss: max(a.GuaranteedLoss, b.GuaranteedLoss),
		AfterChange: max(a.AfterChange, b.AfterChange),
	}
}

func all(int) bool { return true }

func half(flow int) bool { return flow%2 == 0 }

// Period returns a second or, if that is longer, the time in which the slowest busy flow is due 100 packets.
// A rate cannot be measured in less.
func (t *Tree) Period() time.Duration {
	period := time.Second
	rates, _ := t.fairRates(t.offers(all))
	for i, f := range t.flows {
		if rates[i] < float64(f.offered) {
			period = max(period, time.Duration(100*float64(f.packetBytes)/rates[i]*float64(time.Second)))
		}
	}
	return period
}

// Measure replays the tree's flows through the Go engine. All send, then half stop and start again, and at
// last that half sends for three tenths of each period, in unison.
func (t *Tree) Measure() (f Figures, err error) {
	period := t.Period()
	r, err := t.newReplay(period / 200)
	if err != nil {
		return f, err
	}
	settle := 3 * period
	if t.hasCloseCalls {
		settle = 10 * period
	}
	f = steadyFigures(r.watch(all, settle, 5*period))
	stopped, started := r.watch(half, period, period*3/2), r.watch(all, period, period*3/2)
	for range 3 {
		r.run(half, period*7/10)
		r.run(all, period*3/10)
	}
	_, shares := t.fairRates(t.offers(all))
	for i, flow := range t.flows {
		if half(i) && !t.hasCloseCalls {
			f.AfterChange = max(f.AfterChange, stopped[i].error(), started[i].error())
		}
		if float64(flow.offered) < shares[i]/2 {
			f.LightLoss = max(f.LightLoss, r.senders[i].lostPercent())
		}
		if flow.isWithinGuarantee() {
			f.GuaranteedLoss = max(f.GuaranteedLoss, r.senders[i].lostPercent())
		}
	}
	return f, r.err
}

// isWithinGuarantee leaves a margin for a Poisson sender, which is often over its mean rate.
func (f *flow) isWithinGuarantee() bool {
	if f.pattern == poisson {
		return f.offered <= f.guarantee*3/4
	}
	return f.offered <= f.guarantee
}

func steadyFigures(outcomes []outcome) (f Figures) {
	var errors []float64
	var got, fair float64
	for _, o := range outcomes {
		got += o.got
		fair += o.fair
		f.WorstError = max(f.WorstError, o.error())
		if o.isBusy {
			errors = append(errors, o.error())
		}
	}
	if len(errors) > 0 {
		slices.Sort(errors)
		f.MedianError = errors[len(errors)/2]
	}
	f.Used = 100 * got / fair
	return f
}

// An outcome is what a flow got while it was watched, and its fair part of what all offered then, in bytes.
type outcome struct {
	got, fair float64
	isBusy    bool
}

func (o outcome) error() float64 {
	if o.got == o.fair {
		return 0
	}
	return 100 * math.Abs(o.got/o.fair-1)
}

// watch has some of the flows send, and watches them after a while.
func (r *replay) watch(sends func(flow int) bool, settle, length time.Duration) []outcome {
	r.run(sends, settle)
	before, start := slices.Clone(r.senders), r.now
	r.run(sends, length)
	seconds := (r.now - start).Seconds()
	offered, offers := make([]float64, len(r.flows)), make([]int64, len(r.flows))
	for i, s := range r.senders {
		offered[i] = float64((s.sent - before[i].sent) * r.flows[i].packetBytes)
		offers[i] = int64(math.Round(offered[i] / seconds))
	}
	rates, _ := r.fairRates(offers)
	outcomes := make([]outcome, len(r.flows))
	for i, s := range r.senders {
		outcomes[i] = outcome{got: float64((s.passed - before[i].passed) * r.flows[i].packetBytes), fair: offered[i]}
		if rates[i] < float64(offers[i]) {
			outcomes[i].fair, outcomes[i].isBusy = rates[i]*seconds, true
		}
	}
	return outcomes
}
