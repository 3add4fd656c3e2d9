package userspace

import (
	"sync"

	"github.com/weir/weir/internal/classify"
	"github.com/weir/weir/internal/compile"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/policer"
)

// An Engine judges packets as the kernel program does, and gives the same verdicts.
// Its clock is the packets' own: a policy begins with the first packet, and a change happens
// at the time of the latest. It is safe for concurrent use.
type Engine struct {
	mu      sync.Mutex
	policy  *policer.Policy
	program *compile.Program
	// flows and visits have an element for each rule.
	flows    []*table.Flows
	visits   []visit
	matched  [classify.MaxRules]int
	counters [compile.CounterSlots]table.RuleCounters
	totals   table.Totals

	started                  bool
	nowNanos, changedAtNanos uint64
}

// New returns an engine that runs a copy of the policy.
func New(policy *policer.Policy) (*Engine, error) {
	e := &Engine{program: compile.Start(compile.ReplaySeed)}
	if err := e.run(policy.Clone()); err != nil {
		return nil, err
	}
	return e, nil
}

// Policy returns a copy of the running policy.
func (e *Engine) Policy() (*policer.Policy, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.policy.Clone(), nil
}

// Update lets change edit a copy of the policy, and runs the result from the next packet on.
// Rules keep their counters by name, and their flows unless the key, unit, algorithm, window,
// slots or max-flows changed. After an error the old policy goes on.
// change must not call the engine.
func (e *Engine) Update(change func(*policer.Policy) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	policy := e.policy.Clone()
	if err := change(policy); err != nil {
		return err
	}
	return e.run(policy.Clone())
}

func (e *Engine) run(policy *policer.Policy) error {
	next, err := e.program.Next(policy, compile.Clock{NowNanos: e.nowNanos})
	if err != nil {
		return err
	}
	flows := make([]*table.Flows, len(next.Rules))
	for i := range next.Rules {
		rule := &next.Rules[i]
		old := &table.Flows{}
		if index := rule.Predecessor(&e.program.Layout); index >= 0 {
			old = e.flows[index]
		}
		flows[i] = next.Flows(i,
			keepOrMake(old.Keyed.Memory, rule.KeyedPages()),
			keepOrMake(old.Shared.Memory, rule.SharedPages(len(next.Groups[i]))))
		flows[i].InheritShared(old)
	}
	for _, counter := range next.NewCounters(&e.program.Layout) {
		e.counters[counter] = table.RuleCounters{}
	}
	e.policy, e.program, e.flows, e.changedAtNanos = policy, next, flows, e.nowNanos
	e.visits = make([]visit, len(next.Rules))
	return nil
}

func keepOrMake(memory []byte, pages uint32) []byte {
	if size := int(pages) * table.PageBytes; size != len(memory) {
		return make([]byte, size)
	}
	return memory
}

// Stats returns the counters.
func (e *Engine) Stats() (policer.Stats, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := policer.Stats{Rules: make([]policer.RuleStats, len(e.program.Rules))}
	e.totals.AddTo(&stats)
	for i, name := range e.program.Names {
		stats.Rules[i].Name = name
		e.counters[e.program.Rules[i].Counter].AddTo(&stats.Rules[i])
	}
	return stats, nil
}

// Flows calls visit for each flow of the named rule, or of every rule if the name is empty,
// in no set order. It stops at visit's first error and returns it. visit must not call the engine.
func (e *Engine) Flows(rule string, visit func(policer.FlowStats) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	selected, err := e.selectFlows(rule)
	if err != nil {
		return err
	}
	return table.Visit(selected, visit)
}

// Reset forgets what flows have used under the named rule, or under every rule if the name is
// empty. Without flows it forgets all; their addresses may be prefixes. Rule counters stay.
func (e *Engine) Reset(rule string, flows ...policer.Flow) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	selected, err := e.selectFlows(rule)
	if err != nil {
		return err
	}
	return table.Reset(selected, flows)
}

func (e *Engine) selectFlows(rule string) (selected []*table.Flows, err error) {
	indexes, err := e.program.Select(rule)
	for _, index := range indexes {
		selected = append(selected, e.flows[index])
	}
	return selected, err
}
