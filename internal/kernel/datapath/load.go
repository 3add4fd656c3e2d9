//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/policer"
)

var (
	xdpSpec = sync.OnceValues(loadXdp)
	tcSpec  = sync.OnceValues(loadTc)
)

// Load loads a program for the policy. With a previous Datapath, which may be nil, the new one
// shares its counters and the tables of the rules that keep their flows. Nothing that the
// previous program uses is changed.
func Load(policy *policer.Policy, target Target, previous *Datapath) (*Datapath, error) {
	l := loading{Datapath: newDatapath(kernelClock), target: target, previous: previous}
	// The generator is ChaCha8, seeded by the kernel.
	return l.load(policy, compile.NewSeed(rand.Uint64))
}

// A loading is a Datapath in the making.
type loading struct {
	*Datapath
	target   Target
	previous *Datapath
	// probe is set for test runs.
	probe *array
	spec  *ebpf.CollectionSpec
	// given holds the maps that replace those of the spec.
	given map[string]*ebpf.Map
	// namedRules holds the indexes of the rules whose tables the program names.
	namedRules [shortPolicyRules]uint32
}

func (l *loading) load(policy *policer.Policy, seed compile.Seed) (*Datapath, error) {
	if l.previous == nil {
		l.previous = &Datapath{compiled: compile.Start(seed), hasRegistry: true}
	}
	steps := []func() error{
		l.previous.readRegistry,
		func() (err error) {
			l.compiled, err = l.previous.compiled.Next(policy, l.clock())
			return err
		},
		l.readSpec, l.giveCounters, l.giveLimits, l.giveTables, l.giveClassifier, l.giveOverrides, l.loadProgram,
		func() error { return l.store(policy) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	// The kernel has the lookup tables now, and they may be large.
	l.compiled, l.hasRegistry = &compile.Program{Layout: l.compiled.Layout, Registry: l.compiled.Registry}, true
	return l.Datapath, nil
}

func (l *loading) readSpec() error {
	read := tcSpec
	if l.target.XDP {
		read = xdpSpec
	}
	spec, err := read()
	if err != nil {
		return err
	}
	l.spec, l.given = spec.Copy(), map[string]*ebpf.Map{}
	return nil
}

// give makes the program use this map under the name.
func (l *loading) give(name string, id ebpf.MapID) (*array, error) {
	m, err := l.open(id)
	if err == nil {
		l.spec.Maps[name].MaxEntries, l.spec.Maps[name].Flags, l.given[name] = m.MaxEntries(), m.Flags(), m.Map
	}
	return m, err
}

// giveNew makes the named map with so many entries.
func (l *loading) giveNew(name string, entries int) (*array, error) {
	id, err := l.create(l.spec.Maps[name], uint32(entries))
	if err != nil {
		return nil, err
	}
	return l.give(name, id)
}

// keepOrCreate returns the previous program's map if there is one, and it is large enough.
func (l *loading) keepOrCreate(spec *ebpf.MapSpec, old ebpf.MapID, needed, entries uint32) (ebpf.MapID, error) {
	if old != 0 {
		if m, err := l.open(old); err != nil || m.MaxEntries() >= needed {
			return old, err
		}
	}
	return l.create(spec, entries)
}

func (l *loading) loadProgram() error {
	config := []config{newConfig(l.compiled, l.target, l.probe != nil)}
	config[0].NamedRules = l.namedRules
	if err := l.spec.Variables["config"].Set(bytesOf(config)); err != nil {
		return err
	}
	if l.probe != nil {
		l.given["weir_probe"] = l.probe.Map
	}
	program := l.spec.Programs[programFor(l.compiled)]
	program.Name, l.spec.Programs = ProgramName, map[string]*ebpf.ProgramSpec{ProgramName: program}

	var loaded struct {
		Program *ebpf.Program `ebpf:"weir"`
	}
	if err := l.spec.LoadAndAssign(&loaded, &ebpf.CollectionOptions{MapReplacements: l.given}); err != nil {
		return fmt.Errorf("load the program: %w", err)
	}
	l.program = loaded.Program
	return nil
}
