//go:build linux

package datapath

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/classify"
)

func (l *loading) isShort() bool { return len(l.compiled.Rules) <= shortPolicyRules }

// giveTables makes plain tables for a short policy and inner maps for a long one. A table keeps its
// kind for life, so even a long policy may have plain ones, but for no more rules than it can name.
func (l *loading) giveTables() error {
	spec := l.spec.Maps["weir_tables"].InnerMap
	if l.isShort() {
		spec = l.spec.Maps["weir_keyed0"]
	}
	var named, inner []int
	l.index.Tables = make([]tableIDs, len(l.compiled.Rules))
	for rule := range l.compiled.Rules {
		if err := l.keepOrCreateTables(rule, spec); err != nil {
			return fmt.Errorf("rule %s: %w", l.compiled.Names[rule], err)
		}
		if l.isShort() || slices.ContainsFunc(l.index.Tables[rule][:], l.isPlain) {
			named = append(named, rule)
		} else {
			inner = append(inner, rule)
		}
	}
	if err := l.nameTables(named); err != nil {
		return err
	}
	return l.nestTables(inner)
}

func (l *loading) isPlain(id ebpf.MapID) bool {
	return id != 0 && l.maps[id].Flags()&unix.BPF_F_INNER_MAP == 0
}

func (l *loading) keepOrCreateTables(index int, spec *ebpf.MapSpec) (err error) {
	rule, ids := &l.compiled.Rules[index], &l.index.Tables[index]
	var old tableIDs
	predecessor := rule.Predecessor(&l.previous.compiled.Layout)
	if predecessor >= 0 {
		old = l.previous.index.Tables[predecessor]
	}
	for kind, pages := range [2]uint32{keyed: rule.KeyedPages(), shared: rule.SharedPages(len(l.compiled.Groups[index]))} {
		if pages == 0 {
			continue
		}
		if ids[kind], err = l.keepOrCreate(spec, old[kind], pages, pages); err != nil {
			return err
		}
	}
	if old[shared] != 0 {
		d, previous := l.Datapath, l.previous
		l.activate = append(l.activate, func(uint64) error { return d.inheritShared(index, previous, predecessor) })
	}
	return nil
}

func (l *loading) nameTables(rules []int) error {
	l.namedRules = [shortPolicyRules]uint32{classify.MaxRules, classify.MaxRules}
	for place, rule := range rules {
		l.namedRules[place] = uint32(rule)
		for kind, name := range [2]string{keyed: "weir_keyed", shared: "weir_shared"} {
			if id := l.index.Tables[rule][kind]; id != 0 {
				if _, err := l.give(fmt.Sprint(name, place), id); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (l *loading) nestTables(rules []int) error {
	outer, err := l.giveNew("weir_tables", 2*len(l.compiled.Rules))
	if err != nil {
		return err
	}
	// The kernel waits out an RCU grace period after each update, so they had better share one.
	var updates errgroup.Group
	for _, rule := range rules {
		for kind, id := range l.index.Tables[rule] {
			if m := l.maps[id]; m != nil {
				updates.Go(func() error { return outer.Put(uint32(2*rule+kind), m.Map) })
			}
		}
	}
	return updates.Wait()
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
