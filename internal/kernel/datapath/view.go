//go:build linux

package datapath

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/ledger"
	"github.com/weir/weir/internal/kernel/bpfmap"
	"github.com/weir/weir/policer"
)

// A View is the running policy, or a part of it, as a writer has read it.
type View struct {
	Policy *policer.Policy
	// IsPart says that the rules have only some of their overrides. Those without flows have no match.
	IsPart bool
	ids    [][]uint32
}

// Read returns the policy that a program of any release runs.
func Read(program *ebpf.Program) (*View, error) { return readWith(program, nil) }

// StoredPolicy is Read for those who change nothing.
func StoredPolicy(program *ebpf.Program) (*policer.Policy, error) {
	view, err := Read(program)
	if err != nil {
		return nil, err
	}
	return view.Policy, nil
}

// readWith returns the policy as it would be after more edits.
func readWith(program *ebpf.Program, more []ledger.Edit) (*View, error) {
	view := &View{Policy: new(policer.Policy)}
	err := bpfmap.ReadRecord(program, policyRecord, func(_ uint64, data []byte) error { return view.Policy.UnmarshalBinary(data) })
	if err != nil {
		return nil, err
	}
	edits, err := readEdits(program)
	if err == nil {
		edits, err = ledger.AppendEdits(edits, more)
	}
	if err == nil {
		view.ids, err = ledger.Replay(view.Policy, edits)
	}
	return view, err
}

func readEdits(program *ebpf.Program) ([]byte, error) {
	found, err := bpfmap.FindAll(program, journalMap)
	if err != nil || found == nil {
		return nil, err
	}
	defer func() { _ = bpfmap.CloseAll(found...) }()
	memory, err := found[0].Bytes(unix.PROT_READ)
	if err != nil {
		return nil, err
	}
	j := journal(memory)
	if version := j.header().Version; version > ledger.JournalVersion {
		return nil, fmt.Errorf("a newer weir has changed the policy, in format %d of the journal: upgrade weir", version)
	}
	revision, _ := j.committed()
	return slices.Clone(j.edits()[:min(int(revision), len(j.edits()))]), nil
}

// Rules returns the policy without its overrides, and without the matches of rules that can have none.
func (d *Datapath) Rules() (*policer.Policy, error) {
	p := new(policer.Policy)
	err := bpfmap.ReadRecord(d.program, rulesRecord, func(_ uint64, data []byte) error { return p.UnmarshalBinary(data) })
	if err != nil || d.index.Pools == 0 {
		return p, err
	}
	j, _, err := d.journalAndLedger()
	if err != nil {
		return nil, err
	}
	revision, _ := j.committed()
	return p, ledger.ReplayTotals(p, j.edits()[:revision])
}

// Protected returns the policy's Protect. It reads no rules unless there is one.
func (d *Datapath) Protected() ([]netip.Prefix, error) {
	var p policer.Policy
	err := bpfmap.ReadRecord(d.program, rulesRecord, func(tag uint64, data []byte) error {
		if tag == 0 {
			return nil
		}
		return p.UnmarshalBinary(data)
	})
	return p.Protect, err
}

// ReadPart returns the rules with the overrides that concern some flows or groups, which are named
// by rule, or under the empty name for all rules. It returns the whole policy where the ledger cannot help.
func (d *Datapath) ReadPart(names map[string][]string) (*View, error) {
	j, ledgerMap, err := d.journalAndLedger()
	if err != nil {
		return nil, err
	}
	if revision, _ := j.committed(); j == nil || ledgerMap.Begun != revision {
		return Read(d.program)
	}
	rules, err := d.Rules()
	if err != nil {
		return nil, err
	}
	view := &View{Policy: rules, IsPart: true, ids: make([][]uint32, len(d.compiled.Rules))}
	for i := range view.Policy.Rules {
		rule := &view.Policy.Rules[i]
		var flows []policer.Flow
		for _, name := range slices.Concat(names[rule.Name], names[""]) {
			// A bad name is for the caller to report.
			if flow, err := rule.ParseFlow(name); err == nil {
				flows = append(flows, flow)
			}
		}
		finder := ledgerMap.Finder(i, &d.compiled.Rules[i].Key)
		around := finder.Around(flows)
		rule.Overrides = slices.Grow(rule.Overrides, len(around))
		for _, r := range around {
			rule.Overrides, view.ids[i] = append(rule.Overrides, r.Override), append(view.ids[i], r.ID)
		}
		if err := finder.Err(); err != nil {
			return nil, err
		}
	}
	return view, nil
}

// Whole returns the whole policy that results if a part is changed to next.
func (d *Datapath) Whole(part *View, next *policer.Policy) (*policer.Policy, error) {
	view, err := readWith(d.program, part.editsTo(next))
	if err != nil {
		return nil, err
	}
	rules := slices.Clone(next.Rules)
	for i, whole := range view.Policy.Rules {
		rules[i].Match, rules[i].Overrides = whole.Match, whole.Overrides
	}
	view.Policy.Rules = rules
	return view.Policy, nil
}

func (v *View) editsTo(next *policer.Policy) (edits []ledger.Edit) {
	for i := range v.Policy.Rules {
		edit := ledger.Diff(i, v.Policy.Rules[i].Overrides, v.ids[i], next.Rules[i].Overrides)
		if len(edit.Added)+len(edit.Removed) > 0 {
			edits = append(edits, edit)
		}
	}
	return edits
}

// haveSameCode reports whether two policies differ at most in their overrides and totals.
func haveSameCode(a, b *policer.Policy) bool {
	code := func(p *policer.Policy) ([]byte, error) {
		bare := *p
		bare.Rules = slices.Clone(p.Rules)
		for i := range bare.Rules {
			r := &bare.Rules[i]
			r.Total, r.TotalBurst, r.Pools = policer.Rate{}, policer.Burst{}, nil
		}
		return withoutOverrides(&bare, true)
	}
	first, errFirst := code(a)
	second, errSecond := code(b)
	return errFirst == nil && errSecond == nil && slices.Equal(first, second)
}

// withoutOverrides returns the stored form of all else. A rule that can have overrides always keeps
// its match, against which a new one is checked.
func withoutOverrides(p *policer.Policy, keepMatches bool) ([]byte, error) {
	bare := *p
	bare.Rules = slices.Clone(p.Rules)
	for i := range bare.Rules {
		r := &bare.Rules[i]
		r.Overrides = nil
		if !keepMatches && r.Per&^policer.PerAll == 0 {
			r.Match = policer.Match{}
		}
	}
	return bare.MarshalBinary()
}
