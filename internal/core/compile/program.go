// Package compile turns a policy into the integer parameters that both engines run,
// and decides what a change of policy keeps.
package compile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// CounterSlots leaves room for the counters of two policies, which overlap during a change.
const CounterSlots = 2 * classify.MaxRules

// A Program is a compiled policy.
type Program struct {
	Layout
	Registry
	Classifier *classify.Classifier
	Overrides
	DropUnparsed bool
}

// A Layout says where a program keeps its counters and flows. It is small.
type Layout struct {
	// Epoch counts the policies that have run on these tables, from 1.
	Epoch uint32
	Seed  Seed
	Rules []Rule
	Names []string
	// Tables counts the tables that were ever made.
	Tables  uint32
	Monitor bool
}

// A Registry holds the numbers that slots refer to, which must mean the same to the next program.
// It grows with the overrides.
type Registry struct {
	// Limits is indexed by limit id. It includes limits of earlier policies.
	Limits []Limit
	// FreeAtNanos says when the last flow that was charged under each retired limit is clean.
	// It is zero for a limit in use.
	FreeAtNanos []uint64
	// Groups names each rule's shared slots. An empty name is a free slot.
	Groups [][]string
}

// A Seed keys the hash of flows.
type Seed [5]uint64

// ReplaySeed makes replays repeatable, and the same on every engine even when a table is full.
var ReplaySeed = NewSeed(rand.NewPCG(0x77656972, 1).Uint64)

// NewSeed draws a seed.
func NewSeed(random func() uint64) (seed Seed) {
	for i := range seed {
		seed[i] = random()
	}
	return seed
}

// Start returns the empty program that the first policy replaces.
func Start(seed Seed) *Program { return &Program{Layout: Layout{Seed: seed}} }

// A Clock relates an engine's time to Unix time.
type Clock struct {
	NowNanos uint64
	// UnixOffsetNanos is the Unix time of the engine's zero.
	UnixOffsetNanos int64
}

// Next compiles a policy to take over from p. Only p's Layout and Registry are read.
func (p *Program) Next(policy *policer.Policy, clock Clock) (*Program, error) {
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	next := &Program{
		Layout:       Layout{Epoch: p.Epoch + 1, Seed: p.Seed, Tables: p.Tables, Monitor: policy.Monitor},
		Classifier:   classify.New(policy.Rules),
		DropUnparsed: policy.DropUnparsed,
	}
	limits := newLimitIDs(&p.Registry, clock.NowNanos)
	counters := p.freeCounters()
	for index := range policy.Rules {
		source := policy.Rules[index].WithDefaults()
		rule := NewRule(&source)
		next.Names = append(next.Names, source.Name)

		old := slices.Index(p.Names, source.Name)
		if old >= 0 {
			rule.Counter, rule.BornNanos = p.Rules[old].Counter, p.Rules[old].BornNanos
		} else {
			rule.Counter, counters, rule.BornNanos = counters[0], counters[1:], clock.NowNanos
		}
		var groups []string
		if rule.Kind == Limiting {
			rule.LimitID = limits.id(source.Limit)
			if old >= 0 && rule.canKeepFlows(&p.Rules[old]) {
				rule.Table, groups = p.Rules[old].Table, p.Groups[old]
			} else {
				next.Tables++
				rule.Table = next.Tables
			}
			groups = next.addOverrides(&rule, &source, newGroupSlots(groups), limits, clock)
		}
		next.Rules, next.Groups = append(next.Rules, rule), append(next.Groups, groups)
	}
	next.rankLocks()
	return next, limits.finish(&next.Registry)
}

// freeCounters returns the counter slots that p does not write to.
func (l *Layout) freeCounters() (free []uint16) {
	var used [CounterSlots]bool
	for i := range l.Rules {
		used[l.Rules[i].Counter] = true
	}
	for counter := range uint16(CounterSlots) {
		if !used[counter] {
			free = append(free, counter)
		}
	}
	return free
}

// rankLocks orders the rules by the age of their tables. Two programs that share tables then
// take their locks in the same order, however the rules were rearranged.
func (l *Layout) rankLocks() {
	for i := range l.Rules {
		for j := range l.Rules {
			if mine, other := l.Rules[i].Table, l.Rules[j].Table; other < mine || other == mine && j < i {
				l.Rules[i].LockRank++
			}
		}
	}
}

// Predecessor returns the index of the rule in old whose flows this rule keeps, or -1.
func (r *Rule) Predecessor(old *Layout) int {
	return slices.IndexFunc(old.Rules, func(o Rule) bool { return r.Table != 0 && o.Table == r.Table })
}

// NewCounters returns the counter slots that must be zeroed before l takes over from old.
func (l *Layout) NewCounters(old *Layout) (counters []uint16) {
	for i, name := range l.Names {
		if !slices.Contains(old.Names, name) {
			counters = append(counters, l.Rules[i].Counter)
		}
	}
	return counters
}

// Select returns the index of the named rule, or of every rule if name is empty.
func (l *Layout) Select(name string) ([]int, error) {
	var indexes []int
	for i := range l.Names {
		if name == "" || l.Names[i] == name {
			indexes = append(indexes, i)
		}
	}
	if name != "" && len(indexes) == 0 {
		return nil, fmt.Errorf("%w: no rule is named %q; the rules are: %s", policer.ErrInvalid, name, strings.Join(l.Names, ", "))
	}
	return indexes, nil
}

// Stamp returns what a slot records of the policy that chose its limit. A slot with the
// policy's own lasting stamp needs no search for overrides.
func (l *Layout) Stamp(temporary bool) uint32 {
	if temporary {
		return (l.Epoch<<1 | 1) << table.KindBits
	}
	return l.Epoch << 1 << table.KindBits
}

// Flows returns a rule's flow state, given its memory.
func (p *Program) Flows(rule int, keyed, shared []byte) *table.Flows {
	r := &p.Rules[rule]
	return &table.Flows{
		Rule: p.Names[rule], Format: r.Key, Groups: p.Groups[rule],
		Keyed:  table.Table{Memory: keyed, SlotShift: r.SlotShift},
		Shared: table.Table{Memory: shared, SlotShift: r.SlotShift},
	}
}
