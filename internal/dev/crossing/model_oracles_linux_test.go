package crossing

import (
	"reflect"
	"time"

	"github.com/weir/weir/internal/dev/oracle"
	"github.com/weir/weir/policer"
)

// oracles keeps real time out of the verdicts. Rates are so slow that it seldom matters, but the kernel's
// clock cannot be read at a packet. So two oracles see the same history: for the strict one time all
// but stands still, and for the lenient one it runs several times too fast. The kernel lies between
// them, and a packet on which they differ is not sent.
type oracles struct {
	strict, lenient *oracle.Model
	first           *policer.Policy
	start           time.Time
	history         []func()
}

const lenientSpeed = 4

func newOracles(p *policer.Policy) *oracles {
	o := &oracles{first: p, start: time.Now()}
	o.replay()
	return o
}

func (o *oracles) replay() {
	o.strict, o.lenient = oracle.New(o.first), oracle.New(o.first)
	for _, event := range o.history {
		event()
	}
}

func (o *oracles) record(event func()) {
	o.history = append(o.history, event)
	event()
}

func (o *oracles) tell(event func(*oracle.Model)) {
	o.record(func() {
		event(o.strict)
		event(o.lenient)
	})
}

func (o *oracles) change(p *policer.Policy) {
	o.record(func() {
		o.strict.ChangeLosingLeases(p)
		o.lenient.Change(p)
	})
}

// judge returns the packet's decision, or false if that depends on the time. The packet then leaves no trace.
func (o *oracles) judge(p oracle.Packet) (policer.Decision, bool) {
	early, late := p, p
	early.Time = o.start.Add(time.Duration(len(o.history)) * time.Microsecond)
	late.Time = o.start.Add(lenientSpeed * time.Since(o.start))
	var strict, lenient policer.Decision
	o.record(func() { strict, lenient = o.strict.Judge(early), o.lenient.Judge(late) })
	if strict == lenient && reflect.DeepEqual(counters(o.strict.Stats()), counters(o.lenient.Stats())) {
		return strict, true
	}
	o.history = o.history[:len(o.history)-1]
	o.replay()
	return policer.Decision{}, false
}

// counters leaves out the figures that are not counts, and spells an empty list in one way.
func counters(s policer.Stats) policer.Stats {
	s.Rules = append([]policer.RuleStats(nil), s.Rules...)
	s.Pools = append([]policer.PoolStats(nil), s.Pools...)
	for i, p := range s.Pools {
		s.Pools[i] = policer.PoolStats{Rule: p.Rule, Name: p.Name, Matched: p.Matched, Exceeded: p.Exceeded, InBytes: p.InBytes}
	}
	return s
}
