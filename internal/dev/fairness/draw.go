// Package fairness measures how well the Go engine divides totals among flows, against
// weighted max-min fairness in exact arithmetic. Everything follows from a seed.
package fairness

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/weir/weir/policer"
)

// A Tree is a drawn rule with pools, and the flows that it sees. Rates are in bytes a second.
type Tree struct {
	byRate bool
	// usualShare is about what a busy flow of weight 1 gets.
	usualShare int64
	// pools starts with the rule's own total. Each lies in an earlier one.
	pools []pool
	flows []flow
	seed  uint64
	// hasCloseCalls is false once they have been taken out.
	hasCloseCalls bool
}

type pool struct {
	total        int64
	above, depth int
}

type flow struct {
	pool, packetBytes int
	pattern           pattern
	// The ceiling and the guarantee are zero where the flow has none.
	weight, ceiling, guarantee, offered int64
}

// A pattern is how a flow spaces its packets.
type pattern int

const (
	steady pattern = iota
	poisson
	// onOff sends for three tenths of each cycle.
	onOff
	patterns
)

const (
	usualPacketBytes = 1000
	deepest          = 8
	// mostGuaranteed is the part of a total that guarantees may take.
	mostGuaranteed = 0.9
)

// Draw returns a tree of up to eight levels of pools under a total, which so many flows overfill. A busy
// flow of weight 1 gets about so many packets a second.
func Draw(seed uint64, flows, packetsPerSecond int, share policer.Share) *Tree {
	t := &Tree{
		byRate: share == policer.ShareByRate, usualShare: int64(packetsPerSecond) * usualPacketBytes,
		pools: []pool{{}}, seed: seed, hasCloseCalls: true,
	}
	random := dice{rand.New(rand.NewPCG(seed, uint64(flows)))}
	for len(t.pools) <= int(math.Sqrt(float64(flows))) {
		above := len(t.pools) - 1
		if random.IntN(3) > 0 {
			above = random.IntN(len(t.pools))
		}
		if t.pools[above].depth < deepest {
			t.pools = append(t.pools, pool{above: above, depth: t.pools[above].depth + 1})
		}
	}
	guaranteed := []float64{0, 0.1, 0.1, 0.6}[random.IntN(4)]
	shares, guarantees := make([]float64, len(t.pools)), make([]float64, len(t.pools))
	for range flows {
		f, share := t.drawFlow(random, guaranteed)
		t.flows = append(t.flows, f)
		for i := range t.upFrom(f.pool) {
			shares[i] += share
			guarantees[i] += float64(f.guarantee)
		}
	}
	for i := range t.pools {
		roominess := random.between(0.6, 1.4)
		if i == 0 {
			roominess = random.between(0.6, 0.8)
		}
		t.pools[i].total = max(int64(shares[i]*roominess), int64(guarantees[i]/mostGuaranteed), t.usualShare)
	}
	return t
}

type dice struct{ *rand.Rand }

func (d dice) between(least, most float64) float64 { return least + (most-least)*d.Float64() }

// drawFlow also returns what the flow would get if shares were as usual. guaranteed is its chance of a guarantee.
func (t *Tree) drawFlow(random dice, guaranteed float64) (f flow, share float64) {
	f = flow{pool: random.IntN(len(t.pools)), packetBytes: 500 + random.IntN(1001), pattern: pattern(random.IntN(int(patterns))), weight: 1}
	if n := random.IntN(500); n == 0 {
		f.weight = 100
	} else if n < 100 {
		f.weight = 2 + random.Int64N(4)
	}
	usual := float64(t.usualShare * f.weight)
	if t.byRate {
		plan := []int64{1, 1, 2, 3}[random.IntN(4)]
		f.ceiling, usual = 5*t.usualShare*plan, usual*float64(plan)
	} else if random.IntN(4) == 0 {
		f.ceiling = int64(usual * random.between(0.5, 3))
	}
	if random.Float64() < guaranteed {
		f.guarantee = int64(float64(t.usualShare) * random.between(0.3, 2))
	}
	if f.ceiling != 0 {
		usual, f.guarantee = min(usual, float64(f.ceiling)), min(f.guarantee, f.ceiling)
	}
	// A third of the flows are light, and the others want more than is usual.
	f.offered = int64(usual * random.between(1.2, 3.5))
	if random.IntN(3) == 0 {
		f.offered = int64(usual * random.between(0.1, 1))
	}
	// What an uneven sender loses to its own bucket says nothing about sharing.
	if 2*f.offered > f.ceiling && f.offered < 2*f.ceiling {
		f.pattern = steady
	}
	return f, min(usual, float64(f.offered))
}

// upFrom yields a pool and those that it lies in.
func (t *Tree) upFrom(pool int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for yield(pool) && pool != 0 {
			pool = t.pools[pool].above
		}
	}
}

// timeFor returns how long so many packets take at the usual share.
func (t *Tree) timeFor(packets int64) time.Duration {
	return time.Duration(packets * usualPacketBytes * int64(time.Second) / t.usualShare)
}

func address(flow int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(flow >> 16), byte(flow >> 8), byte(flow)})
}

func (t *Tree) policy() (_ *policer.Policy, err error) {
	rate := func(bytes int64) (rate policer.Rate) {
		if bytes != 0 && err == nil {
			rate, err = policer.ParseRate(fmt.Sprintf("%dB/s", bytes))
		}
		return rate
	}
	names := make([]string, len(t.pools))
	r := policer.Rule{Name: "shared", Per: policer.PerSrc, Total: rate(t.pools[0].total)}
	// The default of 64 KiB would take slow flows very long to spend.
	r.Burst.Time = max(250*time.Millisecond, t.timeFor(25))
	if t.byRate {
		r.Share, r.Rate = policer.ShareByRate, rate(5*t.usualShare)
	}
	for i := 1; i < len(t.pools); i++ {
		names[i] = fmt.Sprint("pool", i)
		r.Pools = append(r.Pools, policer.Pool{Name: names[i], Total: rate(t.pools[i].total), Pool: names[t.pools[i].above]})
	}
	for i, f := range t.flows {
		r.Overrides = append(r.Overrides, policer.Override{
			Flows: []policer.Flow{{Fields: policer.PerSrc, Src: netip.PrefixFrom(address(i), 32)}},
			Rate:  rate(f.ceiling), Pool: names[f.pool], Weight: int(f.weight), Guarantee: rate(f.guarantee),
		})
	}
	return &policer.Policy{Rules: []policer.Rule{r}}, err
}
