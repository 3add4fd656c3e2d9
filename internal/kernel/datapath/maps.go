//go:build linux

package datapath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
)

func (l *loading) giveCounters() (err error) {
	old := &l.previous.index
	if l.index.Totals, err = l.keepOrCreate(l.spec.Maps["weir_totals"], old.Totals, 1, 1); err != nil {
		return err
	}
	if _, err = l.give("weir_totals", l.index.Totals); err != nil {
		return err
	}
	if l.index.Counters, err = l.keepOrCreate(l.spec.Maps["weir_counters"], old.Counters, 1, compile.CounterSlots); err != nil {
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
	if l.index.Limits, err = l.keepOrCreate(l.spec.Maps["weir_limits"], l.previous.index.Limits, needed, 2*needed+spareLimits); err != nil {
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
