package conformance

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/oracle"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// An engine is what the suite needs of each of the three.
type engine interface {
	policer.Engine
	Update(func(*policer.Policy) error) error
	Stats() (policer.Stats, error)
	Flows(rule string, visit func(policer.FlowStats) error) error
	Reset(rule string, flows ...policer.Flow) error
	Ban(...policer.Ban) error
	Unban(...policer.Ban) error
	// Racer freezes the clock, and returns a judge that many goroutines may call.
	Racer(at time.Time) (func(frame []byte) (dropped bool, err error), error)
}

type goEngine struct{ *userspace.Engine }

func (e goEngine) Racer(at time.Time) (func([]byte) (bool, error), error) {
	return func(frame []byte) (bool, error) {
		d, err := e.Judge(policer.Packet{Time: at, Data: frame})
		return !d.Forwarded(), err
	}, nil
}

// A variant is an engine in one of its shapes. The kernel gives the first eight rules with a rate
// their own code. A small policy meets the code that the others share when it is looped, which gives
// no rule its own, or padded with rules that take it.
type variant struct {
	engine         string
	looped, padded bool
}

const (
	lanes         = 8
	paddingPrefix = "padding-"
	paddingProto  = 254
)

var (
	inGo        = variant{engine: "userspace"}
	engineNames = []string{inGo.engine, "xdp", "tc"}
)

func (v variant) String() string {
	switch {
	case v.padded:
		return v.engine + "-padded"
	case v.looped:
		return v.engine + "-looped"
	}
	return v.engine
}

// shape returns the policy as the variant runs it: padding is rules that match no test's packet.
func (v variant) shape(p *policer.Policy) *policer.Policy {
	p = p.Clone()
	if v.padded {
		rate, _ := policer.ParseRate("1/s")
		for i := range lanes {
			p.Rules = slices.Insert(p.Rules, 0, policer.Rule{
				Name: fmt.Sprint(paddingPrefix, i), Match: policer.Match{Proto: []uint8{paddingProto}},
				Per: policer.PerAll, Limit: policer.Limit{Rate: rate},
			})
		}
	}
	return p
}

func (v variant) start(t testing.TB, p *policer.Policy) *subject {
	t.Helper()
	s := &subject{t: t, variant: v, policy: p, firstPolicy: p, model: oracle.New(p)}
	if v.engine != inGo.engine {
		s.engine = startKernel(t, v.shape(p), v)
		return s
	}
	e, err := userspace.New(v.shape(p))
	must(t, err)
	s.engine = goEngine{e}
	return s
}

// onEveryEngine runs the test on a fresh engine of each kind and shape, and then holds the
// counters to the oracle's.
func onEveryEngine(t *testing.T, p *policer.Policy, test func(*testing.T, *subject)) {
	forVariants(t, p, (*testing.T).Parallel, test)
}

// onEachEngineAlone is onEveryEngine for races, which need all CPUs to themselves.
func onEachEngineAlone(t *testing.T, p *policer.Policy, test func(*testing.T, *subject)) {
	forVariants(t, p, func(*testing.T) {}, test)
}

func forVariants(t *testing.T, p *policer.Policy, schedule func(*testing.T), test func(*testing.T, *subject)) {
	for _, v := range variantsFor(t, p) {
		t.Run(v.String(), func(t *testing.T) {
			schedule(t)
			s := v.start(t, p)
			test(t, s)
			s.stats()
		})
	}
}

// variantsFor returns the three engines, with one of the hooks on the shared code. The test's name picks
// that hook, and for one test in eight the padding, which triples the verifier's work. On an emulated
// machine the verifier takes most of the time, so under -short a test gets only Go and that hook, and one in
// eight the shared code.
func variantsFor(t *testing.T, p *policer.Policy) []variant {
	choice := crc32.ChecksumIEEE([]byte(t.Name()))
	hooks := []variant{{engine: "xdp"}, {engine: "tc"}}
	picked := &hooks[choice>>1%2]
	isRare := choice%2 == 1 && choice>>8%4 == 0
	switch {
	case testing.Short():
		picked.looped = isRare
		return []variant{inGo, *picked}
	case len(p.Rules) <= lanes:
		picked.looped, picked.padded = !isRare, isRare
	}
	return append([]variant{inGo}, hooks...)
}

// rules reads a policy from its rules, each a YAML mapping without the braces, and names them
// a, b, c and so on.
func rules(t testing.TB, each ...string) *policer.Policy {
	t.Helper()
	var text strings.Builder
	text.WriteString("rules:\n")
	for i, keys := range each {
		fmt.Fprintf(&text, "  - {name: %c, %s}\n", 'a'+i, strings.Join(strings.Fields(keys), " "))
	}
	p, err := policer.Parse([]byte(text.String()))
	must(t, err)
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scaled returns full, or short under -short, which is for emulated machines.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
