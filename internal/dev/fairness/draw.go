// Package fairness measures how well the Go engine divides totals among steady flows, against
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
	// pools starts with the rule's own total. Each lies in an earlier one.
	pools []pool
	flows []flow
	seed  uint64
}

type pool struct {
	total        int64
	above, depth int
}

type flow struct {
	pool, packetBytes int
	// The ceiling and the guarantee are zero where the flow has none.
	weight, ceiling, guarantee, offered int64
}

// usualShare is about what a flow of weight 1 gets: a hundred of the average packet.
const usualShare = 100_000

// Draw returns a tree of up to four levels of pools under a total, which so many flows overfill.
func Draw(seed uint64, flows int, share policer.Share) *Tree {
	t := &Tree{byRate: share == policer.ShareByRate, pools: []pool{{}}, seed: seed}
	random := rand.New(rand.NewPCG(seed, uint64(flows)))
	between := func(least, most float64) float64 { return least + (most-least)*random.Float64() }
	for len(t.pools) <= int(math.Sqrt(float64(flows))) {
		if above := random.IntN(len(t.pools)); t.pools[above].depth < 4 {
			t.pools = append(t.pools, pool{above: above, depth: t.pools[above].depth + 1})
		}
	}
	shares, guarantees := make([]float64, len(t.pools)), make([]int64, len(t.pools))
	for range flows {
		f := flow{pool: random.IntN(len(t.pools)), packetBytes: 500 + random.IntN(1001), weight: 1}
		if n := random.IntN(500); n == 0 {
			f.weight = 100
		} else if n < 100 {
			f.weight = 2 + random.Int64N(4)
		}
		usual := usualShare * float64(f.weight)
		if t.byRate {
			plan := []int64{1, 1, 2, 3}[random.IntN(4)]
			f.ceiling, usual = 5*usualShare*plan, usual*float64(plan)
		} else if random.IntN(4) == 0 {
			f.ceiling = int64(usual * between(0.5, 3))
		}
		if random.IntN(10) == 0 {
			f.guarantee = int64(usualShare * between(0.3, 2))
		}
		if f.ceiling != 0 {
			usual, f.guarantee = min(usual, float64(f.ceiling)), min(f.guarantee, f.ceiling)
		}
		// A third of the flows are light, and the others want more than is usual.
		if f.offered = int64(usual * between(1.2, 3.5)); random.IntN(3) == 0 {
			f.offered = int64(usual * between(0.2, 1))
		}
		t.flows = append(t.flows, f)
		for i := range t.upFrom(f.pool) {
			shares[i], guarantees[i] = shares[i]+min(usual, float64(f.offered)), guarantees[i]+f.guarantee
		}
	}
	for i := range t.pools {
		roominess := between(0.6, 1.4)
		if i == 0 {
			roominess = between(0.6, 0.8)
		}
		t.pools[i].total = max(int64(shares[i]*roominess), 2*guarantees[i], usualShare)
	}
	return t
}

// upFrom yields a pool and those that it lies in.
func (t *Tree) upFrom(pool int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for yield(pool) && pool != 0 {
			pool = t.pools[pool].above
		}
	}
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
	// This is the default from 2 Mbit/s up. The flows here are slower only so that they need fewer packets.
	r.Burst.Time = 250 * time.Millisecond
	if t.byRate {
		r.Share, r.Rate = policer.ShareByRate, rate(5*usualShare)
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
