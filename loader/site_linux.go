package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/datapath"
)

// A site is a place on an interface that can hold a program: XDP, tcx or a clsact filter.
// Each change of program is one call to the kernel, so a process that dies leaves no half of it.
type site interface {
	hook() Hook
	attach(*ebpf.Program) error
	// ahead names what other tools have put at this hook that runs before the program with this id.
	ahead(ebpf.ProgramID) ([]string, error)
	replace(old, next *ebpf.Program) error
	detach(*ebpf.Program) error
}

// An occupant is a program at a site, whoever put it there.
type occupant struct {
	site site
	id   ebpf.ProgramID
}

// A running is weir's program at its site.
type running struct {
	occupant
	program *ebpf.Program
}

// find returns weir's program on the device, or ErrNotAttached. The caller closes the program.
// For a writer, replacing the program at its site replaces it on all that are together.
func find(dev *device, d Direction) (*running, error) {
	if dev.team != nil {
		return dev.team.find()
	}
	return retry(func() (*running, error) {
		now, stale := findOnce(dev, d)
		if !errors.Is(stale, errStale) {
			return now, stale
		}
		var err error
		dev, err = readDevice(dev.index)
		return nil, cmp.Or(err, stale)
	})
}

func findOnce(dev *device, d Direction) (*running, error) {
	occupants, err := occupantsOf(dev, d)
	if err != nil {
		return nil, err
	}
	for _, o := range occupants {
		program, err := openProgram(o.id)
		if err != nil {
			return nil, err
		}
		isWeir, err := datapath.IsWeir(program)
		if isWeir {
			return &running{o, program}, nil
		}
		_ = program.Close()
		if err != nil {
			return nil, kernelError("read a program", err)
		}
	}
	return nil, fmt.Errorf("%w; `weir status` lists the interfaces that have one", ErrNotAttached)
}

func openProgram(id ebpf.ProgramID) (*ebpf.Program, error) {
	program, err := ebpf.NewProgramFromID(id)
	if errors.Is(err, os.ErrNotExist) {
		// It was swapped out since the listing.
		return nil, errStale
	}
	if err != nil {
		return nil, kernelError("open a program", err)
	}
	return program, nil
}

func occupantsOf(dev *device, d Direction) ([]occupant, error) {
	var xdp []occupant
	if d == Ingress && dev.nativeXDP != 0 {
		xdp = []occupant{{xdpSite{dev.index}, dev.nativeXDP}}
	}
	tcx, err := tcxSite{dev.index, d}.occupants()
	if err != nil && !errors.Is(err, errNoTCX) {
		return nil, err
	}
	clsact, err := clsactOccupants(dev, d)
	return append(append(xdp, tcx...), clsact...), err
}

// newSite returns the site for a first attachment at the hook.
func newSite(dev *device, d Direction, h Hook) site {
	if h == XDP {
		return xdpSite{dev.index}
	}
	tcx := tcxSite{dev.index, d}
	if _, err := tcx.occupants(); errors.Is(err, errNoTCX) {
		return clsactSite{dev: dev, direction: d}
	}
	return tcx
}
