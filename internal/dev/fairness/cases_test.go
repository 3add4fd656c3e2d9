package fairness

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const packetBytes, mbit = 1400, 125_000

// crowd returns Poisson senders that each offer so many bytes a second.
func crowd(flows int, offered int64) []flow {
	return slices.Repeat([]flow{{packetBytes: packetBytes, pattern: poisson, offered: offered, weight: 1}}, flows)
}

func replayOf(t *testing.T, keys string, flows ...[]flow) *replay {
	t.Helper()
	policy, err := policer.Parse([]byte("rules: [{name: r, per: src, " + keys + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	r, err := (&Tree{flows: slices.Concat(flows...), pools: []pool{{total: mbit}}}).replayUnder(policy, 10*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func wantFirstToLoseAtMost(t *testing.T, r *replay, percent float64) {
	t.Helper()
	if s := r.senders[0]; r.err != nil || s.sent < 50 || s.lostPercent() > percent {
		t.Errorf("%d of %d packets passed, want a loss of at most %v%%: %v", s.passed, s.sent, percent, r.err)
	}
}

func TestALightFlowGetsThroughACrowd(t *testing.T) {
	const total, share, seconds = 10 * mbit, 10 * mbit / 1000, 300
	r := replayOf(t, "total: 10mbit", crowd(1, share/4), crowd(1000, 3*share))
	// At first all of the flows are new, and nothing tells the light one from the others.
	r.run(all, 2*time.Second)
	for i := range r.senders {
		r.senders[i].sent, r.senders[i].passed = 0, 0
	}
	r.run(all, seconds*time.Second)
	wantFirstToLoseAtMost(t, r, 1)
	passed := 0
	for _, s := range r.senders {
		passed += s.passed
	}
	if used := 100 * float64(passed*packetBytes) / (total * seconds); used < 99 {
		t.Errorf("%.1f%% of the total was used", used)
	}
}

func TestALightFlowGetsThroughASlowTotal(t *testing.T) {
	r := replayOf(t, "total: 20pps", crowd(1, packetBytes), crowd(8, 3*packetBytes*19/8))
	r.run(all, time.Hour)
	wantFirstToLoseAtMost(t, r, 1)
}

func TestAGuaranteeHoldsBesideOthersThatComeAndGo(t *testing.T) {
	r := replayOf(t, "total: 10mbit, overrides: [{flow: 10.0.0.0, guarantee: 1mbit}, {flow: 10.0.0.8/29, guarantee: 1mbit}]",
		[]flow{{packetBytes: packetBytes, offered: mbit * 9 / 10, weight: 1}}, crowd(7, 6*mbit), crowd(8, 3*mbit))
	const floods, firstOnOff = 5, 8
	for range 60 {
		r.run(func(flow int) bool { return flow <= floods || flow >= firstOnOff }, 300*time.Millisecond)
		r.run(func(flow int) bool { return flow <= floods }, 700*time.Millisecond)
	}
	wantFirstToLoseAtMost(t, r, 0.1)
}

func TestABurstWithinAShareIsNotCut(t *testing.T) {
	const share, busy = 7 * 30 * packetBytes, 20
	r := replayOf(t, "total: 47.376mbit", crowd(1, 1), crowd(busy, 3*share))
	for range 20 {
		r.run(func(flow int) bool { return flow > 0 }, time.Second)
		for range 30 {
			r.send(0, r.now)
		}
	}
	wantFirstToLoseAtMost(t, r, 0)
}

// What it was ahead of the whole total would take it seconds to pay back from a fiftieth.
func TestAFlowThatWasAloneGetsItsShareAmongNewcomers(t *testing.T) {
	const total, flows = 50 * mbit, 50
	r := replayOf(t, "total: 50mbit", crowd(1, 2*total), crowd(flows-1, 3*total/flows))
	r.run(func(flow int) bool { return flow == 0 }, 2*time.Second)
	r.run(all, 2*time.Second)
	before := r.senders[0].passed
	r.run(all, 2*time.Second)
	if got := float64((r.senders[0].passed-before)*packetBytes) / (2 * total / flows); got < 0.9 || got > 1.1 {
		t.Errorf("it got %.2f times its share", got)
	}
}
