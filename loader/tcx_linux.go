package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

var errNoTCX = errors.New("the kernel has no tcx")

// A tcxSite is a device's chain of TC programs. Programs go in without a link, so they need
// no pin to outlive the process.
type tcxSite struct {
	index     int
	direction Direction
}

func (tcxSite) hook() Hook { return TC }

// attach goes first in the chain, where no other program's verdict can hide a packet.
func (s tcxSite) attach(p *ebpf.Program) error {
	return link.RawAttachProgram(s.options(p, link.Head()))
}

// ahead names the whole chain for id zero, which no program has.
func (s tcxSite) ahead(id ebpf.ProgramID) (names []string, err error) {
	chain, err := s.occupants()
	if errors.Is(err, errNoTCX) {
		return nil, nil
	}
	for _, o := range chain {
		if o.id == id {
			return names, nil
		}
		names = append(names, fmt.Sprintf("tcx program %d", o.id))
	}
	if err == nil && id != 0 {
		return nil, errStale
	}
	return names, err
}

func (s tcxSite) replace(old, next *ebpf.Program) error {
	return link.RawAttachProgram(s.options(next, link.ReplaceProgram(old)))
}

func (s tcxSite) detach(p *ebpf.Program) error {
	return link.RawDetachProgram(link.RawDetachProgramOptions(s.options(p, nil)))
}

func (s tcxSite) occupants() ([]occupant, error) { return retry(s.query) }

func (s tcxSite) query() ([]occupant, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: s.index, Attach: s.attachType()})
	switch {
	case errors.Is(err, unix.EINVAL):
		return nil, errNoTCX
	case errors.Is(err, unix.ENODEV):
		return nil, nil
	case errors.Is(err, unix.ENOSPC):
		// The chain grew between the library's two calls.
		return nil, errStale
	case err != nil:
		return nil, kernelError("list TC programs", err)
	}
	var occupants []occupant
	for _, p := range result.Programs {
		occupants = append(occupants, occupant{s, p.ID})
	}
	return occupants, nil
}

func (s tcxSite) options(p *ebpf.Program, anchor link.Anchor) link.RawAttachProgramOptions {
	return link.RawAttachProgramOptions{Target: s.index, Attach: s.attachType(), Program: p, Anchor: anchor}
}

func (s tcxSite) attachType() ebpf.AttachType {
	if s.direction == Egress {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}
