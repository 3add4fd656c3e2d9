//go:build linux

package datapath

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// ruleCounters has the layout of struct rule_counters in bpf/types.h.
type ruleCounters struct {
	table.RuleCounters
	Tallies [4]tally
	Recent  [64]uint16
}

// A tally is what one CPU has counted for a busy flow and not yet added to its slot.
// bpf/counters.h explains it and these constants.
type tally struct {
	Owner          uint64
	Packets, Bytes uint32
}

const (
	ownerCounter    = 1 << 0
	ownerShared     = 1 << 1
	ownerTableShift = 40
	claimPackets    = 64
)

// perCPU returns each CPU's value at an index of a map.
func perCPU[T table.Totals | ruleCounters](d *Datapath, id ebpf.MapID, index uint16) ([]T, error) {
	m, err := d.open(id)
	if err != nil {
		return nil, err
	}
	var values []T
	if err := m.Lookup(uint32(index), &values); err != nil {
		return nil, fmt.Errorf("read the counters: %w", err)
	}
	return values, nil
}

// Stats returns the counters.
func (d *Datapath) Stats() (policer.Stats, error) {
	stats := policer.Stats{Rules: make([]policer.RuleStats, len(d.compiled.Rules))}
	totals, err := perCPU[table.Totals](d, d.index.Totals, 0)
	if err != nil {
		return policer.Stats{}, err
	}
	for cpu := range totals {
		totals[cpu].AddTo(&stats)
	}
	for i, name := range d.compiled.Names {
		counters, err := perCPU[ruleCounters](d, d.index.Counters, d.compiled.Rules[i].Counter)
		if err != nil {
			return policer.Stats{}, err
		}
		stats.Rules[i].Name = name
		for cpu := range counters {
			counters[cpu].AddTo(&stats.Rules[i])
		}
	}
	return stats, nil
}

// Flows calls visit for each flow of the named rule, or of every rule if the name is empty.
func (d *Datapath) Flows(rule string, visit func(policer.FlowStats) error) error {
	selected, err := d.selectFlows(rule)
	if err != nil {
		return err
	}
	return table.Visit(selected, visit)
}

// Reset forgets what the flows, or all flows, have used under the named rule, or every rule.
func (d *Datapath) Reset(rule string, flows ...policer.Flow) error {
	selected, err := d.selectFlows(rule)
	if err != nil {
		return err
	}
	return table.Reset(selected, flows)
}

func (d *Datapath) selectFlows(rule string) ([]*table.Flows, error) {
	indexes, err := d.compiled.Select(rule)
	if err != nil {
		return nil, err
	}
	if err := d.readRegistry(); err != nil {
		return nil, err
	}
	selected := make([]*table.Flows, len(indexes))
	for i, index := range indexes {
		var memory [2][]byte
		for kind, id := range d.index.Tables[index] {
			if memory[kind], err = d.memory(id); err != nil {
				return nil, err
			}
		}
		selected[i] = d.compiled.Flows(index, memory[keyed], memory[shared])
		if err := d.addPending(index, selected[i]); err != nil {
			return nil, err
		}
	}
	return selected, nil
}

func (d *Datapath) addPending(index int, flows *table.Flows) error {
	rule := &d.compiled.Rules[index]
	counters, err := perCPU[ruleCounters](d, d.index.Counters, rule.Counter)
	flows.Pending = map[*table.Slot][2]policer.Count{}
	for cpu := range counters {
		for _, t := range counters[cpu].Tallies {
			owners := flows.Keyed
			if t.Owner&ownerShared != 0 {
				owners = flows.Shared
			}
			slotIndex := int(t.Owner % (1 << ownerTableShift) >> rule.SlotShift)
			if t.Packets == 0 || t.Owner>>ownerTableShift != uint64(rule.Table)<<ownerTableShift>>ownerTableShift || slotIndex >= owners.Len() {
				continue
			}
			if slot, counter := owners.Slot(slotIndex), t.Owner&ownerCounter; slot.Packets[counter] >= claimPackets {
				pending := flows.Pending[slot]
				pending[counter] = table.Sum(pending[counter], policer.Count{Packets: uint64(t.Packets), Bytes: uint64(t.Bytes)})
				flows.Pending[slot] = pending
			}
		}
	}
	return err
}
