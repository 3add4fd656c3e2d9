//go:build linux

package hooks

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/bpferr"
)

var errNoTCX = errors.New("the kernel has no tcx")

// A tcxPoint is a device's chain of TC programs. Programs go in without a link, so they need
// no pin to outlive the process.
type tcxPoint struct {
	index  int
	egress bool
}

func (tcxPoint) IsXDP() bool { return false }

// Attach goes first in the chain, where no other program's verdict can hide a packet.
func (s tcxPoint) Attach(p *ebpf.Program) error {
	return link.RawAttachProgram(s.options(p, link.Head()))
}

// Ahead names the whole chain for id zero, which no program has.
func (s tcxPoint) Ahead(id ebpf.ProgramID) (names []string, err error) {
	chain, err := s.programs()
	if errors.Is(err, errNoTCX) {
		return nil, nil
	}
	for _, o := range chain {
		if o.ID == id {
			return names, nil
		}
		names = append(names, fmt.Sprintf("tcx program %d", o.ID))
	}
	if err == nil && id != 0 {
		return nil, ErrStale
	}
	return names, err
}

func (s tcxPoint) Replace(old, next *ebpf.Program) error {
	return link.RawAttachProgram(s.options(next, link.ReplaceProgram(old)))
}

func (s tcxPoint) Detach(p *ebpf.Program) error {
	return link.RawDetachProgram(link.RawDetachProgramOptions(s.options(p, nil)))
}

func (s tcxPoint) programs() ([]Program, error) { return Retry(s.query) }

func (s tcxPoint) query() ([]Program, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: s.index, Attach: s.attachType()})
	switch {
	case errors.Is(err, unix.EINVAL):
		return nil, errNoTCX
	case errors.Is(err, unix.ENODEV):
		return nil, nil
	case errors.Is(err, unix.ENOSPC):
		// The chain grew between the library's two calls.
		return nil, ErrStale
	case err != nil:
		return nil, bpferr.Wrap("list TC programs", err)
	}
	var programs []Program
	for _, p := range result.Programs {
		programs = append(programs, Program{s, p.ID})
	}
	return programs, nil
}

func (s tcxPoint) options(p *ebpf.Program, anchor link.Anchor) link.RawAttachProgramOptions {
	return link.RawAttachProgramOptions{Target: s.index, Attach: s.attachType(), Program: p, Anchor: anchor}
}

func (s tcxPoint) attachType() ebpf.AttachType {
	if s.egress {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}
