//go:build linux

// Package datapath loads the kernel program for a policy, and reads its counters and flows.
// Attaching it to an interface is the loader's job.
//
// A loaded program is self-contained: its policy and the ids of its maps are bound to it,
// so whoever finds the program can open it again.
package datapath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/snapshot"
)

// ProgramName is how every release names its programs.
const ProgramName = "weir"

// A Target is the kind of hook that a program is for.
type Target struct {
	XDP, Egress bool
	// NoEthernet says that packets start at their IP header.
	NoEthernet bool
	// Fences gives the program the memory barriers that arm64 needs, also on a CPU that does not.
	Fences bool
	// Roster has the names for rules that are per interface. A test run needs none.
	Roster *Roster
}

// A Datapath is a handle on one loaded program. It is not safe for concurrent use.
type Datapath struct {
	program *ebpf.Program
	// compiled has its Layout, and its Registry once that is needed.
	compiled    *compile.Program
	hasRegistry bool
	// revision is that of the last change in place that the Registry knows of.
	revision uint32
	index    index
	// maps holds the open maps by id.
	maps map[ebpf.MapID]*array
	// activate holds what must happen at the last moment before the program takes over.
	activate []func(nowNanos uint64) error
	clock    func() compile.Clock
	// wanted is what the next program must have, and this one has not.
	wanted wishes
	// saved stands in for the flows of a Foreign that has no program.
	saved []snapshot.Snapshot
	// mtuChecks are by MTU.
	mtuChecks map[int]mtuCheck
}

func newDatapath(clock func() compile.Clock) *Datapath {
	return &Datapath{maps: map[ebpf.MapID]*array{}, clock: clock, mtuChecks: map[int]mtuCheck{}}
}

// Program returns the program. It stays the Datapath's own.
func (d *Datapath) Program() *ebpf.Program { return d.program }

// Activate must be called between Load and the moment the program starts to see packets, and as
// late as possible. The previous Datapath must still be open.
func (d *Datapath) Activate() error {
	nowNanos := d.clock().NowNanos
	for _, step := range d.activate {
		if err := step(nowNanos); err != nil {
			return err
		}
	}
	d.activate = nil
	return nil
}

// Close releases the handle. An attached program goes on.
func (d *Datapath) Close() error {
	err := d.program.Close()
	for id, m := range d.maps {
		err = errors.Join(err, m.close())
		delete(d.maps, id)
	}
	return err
}

// open returns a map of the program.
func (d *Datapath) open(id ebpf.MapID) (*array, error) {
	if d.maps[id] == nil {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return nil, fmt.Errorf("open map %d: %w", id, err)
		}
		d.maps[id] = &array{Map: m}
	}
	return d.maps[id], nil
}

// memory returns the contents of a map of the program, or nothing for id 0.
func (d *Datapath) memory(id ebpf.MapID) ([]byte, error) {
	if id == 0 {
		return nil, nil
	}
	m, err := d.open(id)
	if err != nil {
		return nil, err
	}
	return m.bytes(unix.PROT_READ | unix.PROT_WRITE)
}

// create makes a map that lives as long as the handle, or a program that uses it.
func (d *Datapath) create(spec *ebpf.MapSpec, entries uint32) (ebpf.MapID, error) {
	spec = spec.Copy()
	spec.MaxEntries = max(entries, 1)
	m, err := ebpf.NewMap(spec)
	if err != nil {
		return 0, fmt.Errorf("make map %s: %w", spec.Name, err)
	}
	info, err := m.Info()
	if err != nil {
		return 0, errors.Join(err, m.Close())
	}
	id, _ := info.ID()
	d.maps[id] = &array{Map: m}
	return id, nil
}
