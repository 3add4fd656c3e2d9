package conformance

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/policer"
)

const (
	// lastTime keeps drawn times, in Unix nanoseconds, within 63 bits.
	lastTime     = 150 * year
	largestFrame = 4<<20 - 100
)

// A draw makes up policies and traffic from a seed.
type draw struct {
	*rand.Rand
	now time.Duration
	// idle is the longest pause between frames, and ports how many source ports they have.
	idle  time.Duration
	ports int
}

func newDraw(seed, stream int) *draw {
	return &draw{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(stream))), idle: 20 * year, ports: 3}
}

func (d *draw) chance(oneIn int) bool { return d.IntN(oneIn) == 0 }

func oneOf[T any](d *draw, values ...T) T { return values[d.IntN(len(values))] }

// magnitude draws each power of ten as often as any other, and often an end of the range.
func (d *draw) magnitude(least, most uint64) uint64 {
	if d.chance(10) {
		return oneOf(d, least, most)
	}
	return min(most, uint64(float64(least)*math.Pow(float64(most)/float64(least), d.Float64())))
}

func (d *draw) duration(least, most time.Duration) time.Duration {
	return time.Duration(d.magnitude(uint64(least), uint64(most)))
}

// rate draws from all that a policy may state: 1 packet or 1 kB a day, to 1,000 Mpps or 1 Tbit/s.
func (d *draw) rate(inBytes bool) policer.Rate {
	for {
		period := oneOf(d, "s", "s", "min", "h", "day", "7s", "3ms", "744h")
		text := fmt.Sprintf("%d/%s", d.magnitude(1, 1e9), period)
		if inBytes {
			text = fmt.Sprintf("%d%s/%s", d.magnitude(1000, 1e12), oneOf(d, "B", "bit"), period)
		}
		if rate, err := policer.ParseRate(text); err == nil {
			return rate
		}
	}
}

// A form is an algorithm in one of its uses.
type form struct {
	name                        string
	algorithm                   policer.Algorithm
	delay, startEmpty, hasSlots bool
}

var forms = []form{
	{name: "token bucket"},
	{name: "start empty", startEmpty: true},
	{name: "token bucket with delay", delay: true},
	{name: "leaky meter", algorithm: policer.LeakyBucket},
	{name: "leaky queue", algorithm: policer.LeakyBucket, delay: true},
	{name: "fixed window", algorithm: policer.FixedWindow},
	{name: "weighted window", algorithm: policer.SlidingWindow},
	{name: "slotted window", algorithm: policer.SlidingWindow, hasSlots: true},
}

func isBucket(r policer.Rule) bool { return r.Algorithm <= policer.LeakyBucket }

func valid(r policer.Rule) bool { return (&policer.Policy{Rules: []policer.Rule{r}}).Validate() == nil }

// rule draws the parts of a limiting rule other than its figures.
func (d *draw) rule(f form, inBytes bool) policer.Rule {
	r := policer.Rule{Name: "a", Per: policer.PerSrc, MaxFlows: 1024}
	r.Algorithm, r.StartEmpty = f.algorithm, f.startEmpty
	if f.hasSlots {
		r.Slots = 2 + d.IntN(15)
	}
	if f.delay {
		r.Action.Kind = policer.ActionDelay
	}
	if f.delay && f.algorithm == policer.TokenBucket && !d.chance(4) {
		r.MaxDelay = d.duration(ms, time.Hour)
	}
	if inBytes && d.chance(3) {
		r.OverheadBytes = d.IntN(1025)
	}
	return r
}

// figures draws a rate and a burst, mostly with an allowance that a few frames can use up.
func (d *draw) figures(r policer.Rule, inBytes bool) (policer.Rate, policer.Burst) {
	few := d.magnitude(1, 12)
	if inBytes {
		few = d.magnitude(3000, 4*largestFrame)
	}
	switch {
	case !isBucket(r) && !d.chance(8):
		unit := map[bool]string{true: "B"}[inBytes]
		rate, _ := policer.ParseRate(fmt.Sprintf("%d%s/%v", few+uint64(d.IntN(2)), unit, r.Window))
		return rate, policer.Burst{}
	case !isBucket(r) || d.chance(8):
		return d.rate(inBytes), policer.Burst{}
	case d.chance(8):
		return d.rate(inBytes), policer.Burst{Time: d.duration(ms, day)}
	case inBytes:
		return d.rate(inBytes), policer.Burst{Bytes: few}
	}
	return d.rate(inBytes), policer.Burst{Packets: few}
}

func (d *draw) ruleOfAnyRate(f form, inBytes bool) policer.Rule {
	r := d.rule(f, inBytes)
	for !valid(r) {
		if !isBucket(r) {
			r.Window = d.duration(ms, 31*day)
		}
		r.Rate, r.Burst = d.figures(r, inBytes)
	}
	return r
}

// withManyLimits gives each of sixteen sources figures from the whole range.
func (d *draw) withManyLimits(r policer.Rule) policer.Rule {
	for r.Overrides = nil; len(r.Overrides) < 16; {
		src := netip.AddrFrom4([4]byte{10, 0, 0, byte(len(r.Overrides))})
		o := policer.Override{Flows: []policer.Flow{{Fields: r.Per, Src: netip.PrefixFrom(src, 32)}}}
		o.Rate, o.Burst = d.figures(r, r.Rate.InBytes())
		r = withOverride(r, o)
	}
	return r
}

// withOverride adds the override if the rule stays valid.
func withOverride(r policer.Rule, o policer.Override) policer.Rule {
	with := r
	if with.Overrides = slices.Concat(r.Overrides, []policer.Override{o}); valid(with) {
		return with
	}
	return r
}

// frameOf draws a frame of the override's flow. It costs a good part of the allowance, all of
// it, or as an aggregate more.
func (d *draw) frameOf(r policer.Rule, o policer.Override) frame {
	f, allowance := frame{at: d.now, src: o.Flows[0].Src.Addr().String()}, 1500
	if r.Rate.InBytes() {
		r.Rate, r.Burst, r.Overrides = o.Rate, cmp.Or(o.Burst, r.Burst), nil
		allowance = int(min(compile.Allowance(r.WithDefaults().Limit), largestFrame)) - r.OverheadBytes
	}
	f.size = max(28, allowance/(1+d.IntN(6))+oneOf(d, 0, 0, 0, 1, -1))
	if d.chance(8) {
		f.mtu = max(576, f.size)
		f.size = min(f.mtu+d.IntN(30*f.mtu), largestFrame)
	}
	return f
}
