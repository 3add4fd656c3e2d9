//go:build linux

package datapath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/compile"
)

func (l *loading) giveCounters() (err error) {
	old := &l.previous.index
	if l.index.Totals, err = l.keepOrCreate("weir_totals", old.Totals, 1, 1); err != nil {
		return err
	}
	if _, err = l.give("weir_totals", l.index.Totals); err != nil {
		return err
	}
	if l.index.Counters, err = l.keepOrCreate("weir_counters", old.Counters, 1, compile.CounterSlots); err != nil {
		return err
	}
	counters, err := l.give("weir_counters", l.index.Counters)
	if err != nil {
		return err
	}
	zeros := make([]ruleCounters, ebpf.MustPossibleCPU())
	for _, counter := range l.compiled.NewCounters(&l.previous.compiled.Layout) {
		if err := counters.Put(uint32(counter), zeros); err != nil {
			return fmt.Errorf("clear a rule's counters: %w", err)
		}
	}
	return nil
}

// spareLimits is room for later policies, so that the map of limits seldom has to move.
const spareLimits = 1024

func (l *loading) giveLimits() (err error) {
	needed := uint32(len(l.compiled.Limits))
	if l.index.Limits, err = l.keepOrCreate("weir_limits", l.previous.index.Limits, needed, 2*needed+spareLimits); err != nil {
		return err
	}
	if _, err = l.give("weir_limits", l.index.Limits); err != nil {
		return err
	}
	memory, err := l.memory(l.index.Limits)
	if err != nil {
		return err
	}
	// Only ids that the running program does not use get another value.
	copy(valuesIn[compile.Limit](memory), l.compiled.Limits)

	changedAt, err := l.giveNew("weir_changed_at", 1)
	if err != nil {
		return err
	}
	l.activate = append(l.activate, func(nowNanos uint64) error { return changedAt.Put(uint32(0), nowNanos) })
	return nil
}

func (l *loading) giveTables() error {
	l.index.Tables = make([]tableIDs, len(l.compiled.Rules))
	for i := range l.compiled.Rules {
		if err := l.giveTablesOf(i); err != nil {
			return fmt.Errorf("rule %s: %w", l.compiled.Names[i], err)
		}
	}
	all, err := l.giveNew("weir_tables", 2*len(l.compiled.Rules))
	if err != nil {
		return err
	}
	// The kernel waits out an RCU grace period after each update, so they had better share one.
	var updates errgroup.Group
	for i, ids := range l.index.Tables {
		for shared, id := range ids {
			if m := l.maps[id]; m != nil {
				updates.Go(func() error { return all.Put(uint32(2*i+shared), m.Map) })
			}
		}
	}
	return updates.Wait()
}

func (l *loading) giveTablesOf(index int) (err error) {
	rule, ids := &l.compiled.Rules[index], &l.index.Tables[index]
	var old tableIDs
	predecessor := rule.Predecessor(&l.previous.compiled.Layout)
	if predecessor >= 0 {
		old = l.previous.index.Tables[predecessor]
	}
	pages := [2]uint32{keyed: rule.KeyedPages(), shared: rule.SharedPages(len(l.compiled.Groups[index]))}
	for kind, name := range [2]string{keyed: "weir_keyed", shared: "weir_shared"} {
		if pages[kind] == 0 {
			continue
		}
		if ids[kind], err = l.keepOrCreate(name+"0", old[kind], pages[kind], pages[kind]); err != nil {
			return err
		}
		if index < shortPolicyRules {
			if _, err = l.give(fmt.Sprint(name, index), ids[kind]); err != nil {
				return err
			}
		}
	}
	if old[shared] != 0 {
		d, previous := l.Datapath, l.previous
		l.activate = append(l.activate, func(uint64) error { return d.inheritShared(index, previous, predecessor) })
	}
	return nil
}

func (d *Datapath) inheritShared(rule int, previous *Datapath, predecessor int) error {
	memory, err := d.memory(d.index.Tables[rule][shared])
	if err != nil {
		return err
	}
	old, err := previous.memory(previous.index.Tables[predecessor][shared])
	if err != nil {
		return err
	}
	d.compiled.Flows(rule, nil, memory).InheritShared(previous.compiled.Flows(predecessor, nil, old))
	return nil
}

func (l *loading) giveFrozen(name string, contents []byte) error {
	m, err := l.giveNew(name, len(contents)/int(l.spec.Maps[name].ValueSize))
	if err != nil {
		return err
	}
	return m.freezeWith(contents)
}

func (l *loading) giveClassifier() error {
	c := l.compiled.Classifier
	if c.Fields == 0 {
		return nil
	}
	return errors.Join(
		l.giveFrozen("weir_sets", bytesOf(c.Sets)),
		l.giveFrozen("weir_classes", bytesOf(c.Classes)),
		l.giveFrozen("weir_ranges", bytesOf(c.Ranges)))
}

func (l *loading) giveOverrides() error {
	o := &l.compiled.Overrides
	if len(o.Keys) == 0 {
		return nil
	}
	m, err := l.giveNew("weir_overrides", len(o.Keys))
	if err != nil {
		return err
	}
	if _, err := m.BatchUpdate(o.Keys, o.Entries, nil); err != nil {
		return fmt.Errorf("store the overrides: %w", err)
	}
	return errors.Join(m.Freeze(), l.giveFrozen("weir_shapes", bytesOf(o.Shapes)))
}
