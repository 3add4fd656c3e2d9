// Package engine is the twin of the kernel program in Go. Package userspace is its public face.
package engine

import (
	"sync"

	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/share"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// An Engine runs one policy after another on the packets' own clock, under one lock.
type Engine struct {
	mu      sync.Mutex
	policy  *policer.Policy
	program *compile.Program
	// flows and visits have an element for each rule.
	flows    []*table.Flows
	visits   []visit
	matched  [classify.MaxRules]int
	counters table.Counters
	totals   *share.State
	// datagrams is made for the first fragment under a policy. first is set while a later one follows it.
	datagrams []datagramSet
	first     *datagram
	bans      banList
	discovery discoveryBuckets

	started  bool
	nowNanos uint64
}

// New returns an engine that runs a copy of the policy.
func New(policy *policer.Policy) (*Engine, error) {
	e := &Engine{program: compile.Start(compile.ReplaySeed)}
	e.totals = &share.State{Layout: &e.program.Layout}
	if err := e.run(policy.Clone().Unmapped()); err != nil {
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

// Update is described at userspace.Engine.
func (e *Engine) Update(change func(*policer.Policy) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	policy := e.policy.Clone()
	if err := change(policy); err != nil {
		return err
	}
	return e.run(policy.Clone().Unmapped())
}

func (e *Engine) run(policy *policer.Policy) error {
	next, err := e.program.Next(policy, compile.Clock{NowNanos: e.nowNanos}, func() ([]*table.Flows, error) { return e.flows, nil })
	if err != nil {
		return err
	}
	flows, visits := make([]*table.Flows, len(next.Rules)), make([]visit, len(next.Rules))
	for i := range next.Rules {
		rule := &next.Rules[i]
		old := &table.Flows{}
		if index := rule.Predecessor(&e.program.Layout); index >= 0 {
			old = e.flows[index]
		}
		flows[i] = next.Flows(i,
			keepOrMake(old.Keyed.Memory, rule.SetPages()),
			keepOrMake(old.Accounts.Memory, rule.AccountPages(len(next.Owners[i]))))
		flows[i].InheritAccounts(old)
		visits[i].Rule, visits[i].index, visits[i].flows = rule, i, flows[i]
	}
	totals := share.NewState(&next.Layout, e.totals)
	totals.Inherit(e.totals, e.nowNanos)
	e.totals = totals
	e.datagrams = nil
	e.counters = e.counters.For(e.program.Names, next.Names)
	e.policy, e.program, e.flows, e.visits = policy, next, flows, visits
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
	stats := e.counters.Stats(e.program.Names)
	stats.Pools = e.totals.Stats(e.nowNanos)
	return stats, nil
}

// Flows is described at userspace.Engine.
func (e *Engine) Flows(rule string, visit func(policer.FlowStats) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	selected, err := e.selectFlows(rule)
	if err != nil {
		return err
	}
	return table.Visit(selected, visit)
}

// Reset is described at userspace.Engine.
func (e *Engine) Reset(rule string, flows ...policer.Flow) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	selected, err := e.selectFlows(rule)
	if err != nil {
		return err
	}
	if len(flows) == 0 {
		e.totals.Reset(rule)
	}
	return table.Reset(selected, flows)
}

func (e *Engine) selectFlows(rule string) (selected []*table.Flows, err error) {
	indexes, err := e.program.Select(rule)
	for _, index := range indexes {
		e.flows[index].NowNanos = e.nowNanos
		selected = append(selected, e.flows[index])
	}
	return selected, err
}
