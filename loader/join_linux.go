package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/bpferr"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/kernel/fit"
	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/internal/kernel/team"
	"github.com/weir/weir/policer"
)

// errUnchecked says that only a reading of the policy can tell whether an interface may join.
var errUnchecked = errors.New("the policy has not been checked against such an interface")

// join gives an interface the team's program.
func (a *Attachment) join(t *team.Team, name string) error {
	index, err := hooks.IndexOf(name)
	if err != nil {
		return err
	}
	lock, err := a.lockInterface(context.Background(), index)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer a.refreshAround(index)
	if err := a.admit(t, index, nil); !errors.Is(err, errUnchecked) {
		return err
	}
	policyLock, err := a.lockKey(context.Background(), team.PolicyKey(t.ID))
	if err != nil {
		return err
	}
	defer policyLock.Close()
	var p *policer.Policy
	err = t.WithRoster(func(*roster.Status) error {
		return withProgram(t, func(_ *device, now *running) (err error) {
			p, err = storedPolicy(now)
			return err
		})
	})
	if err != nil {
		return err
	}
	return a.admit(t, index, p)
}

// withProgram runs f on any of the team's interfaces. Without the roster's lock it may return hooks.ErrStale.
func withProgram(t *team.Team, f func(*device, *running) error) error {
	m, err := t.Any()
	if err != nil {
		return err
	}
	program, err := hooks.OpenProgram(m.ID)
	if err != nil {
		return err
	}
	defer program.Close()
	return f(&device{Device: m.Device}, &running{m.Program, program})
}

// admit checks an interface against the running policy p or, if that is nil, against the status.
func (a *Attachment) admit(t *team.Team, index int, p *policer.Policy) error {
	return t.WithRoster(func(status *roster.Status) error {
		if m, err := t.Member(index); err != nil {
			return err
		} else if m != nil {
			return t.Add(m.Device)
		}
		dev, err := readDevice(index)
		if err != nil {
			return err
		}
		return withProgram(t, func(model *device, theirs *running) error {
			hook := theirs.hook()
			if err := checkSameLink(dev, model); err != nil {
				return err
			}
			if p != nil {
				if _, err := dev.checkFit(a.direction, &Plan{Policy: p, Hook: hook}, "attach them all with --hook tc"); err != nil {
					return err
				}
				checked := fit.Status(p, max(status.FitMTU, uint32(dev.Attrs().MTU)))
				checked.Generation, checked.IsComplete = status.Generation, status.IsComplete
				*status = checked
			} else if !fit.Surely(dev.Device, hook == XDP, *status) {
				return errUnchecked
			}
			if status.IsComplete && !team.ShowsOwnIndex(dev.Device, hook == XDP) {
				// The program must know before the interface's first packet.
				status.IsComplete = false
				if err := t.Roster.SetStatus(*status); err != nil {
					return err
				}
			}
			return a.enter(t, dev, theirs)
		})
	})
}

// enter puts the team's program on an interface, in place of any policy of its own.
func (a *Attachment) enter(t *team.Team, dev *device, theirs *running) error {
	d, hook := a.direction, theirs.hook()
	own, err := find(dev, d)
	if errors.Is(err, ErrNotAttached) {
		if err := fit.CheckXDPFree(dev.Device, hook == XDP); err != nil {
			return err
		}
		if err := t.Add(dev.Device); err != nil {
			return err
		}
		return hooks.Attach(a.host.newPoint(dev.Device, d == Egress, hook == XDP), theirs.program)
	}
	if err != nil {
		return err
	}
	defer own.program.Close()
	switch other, err := teamOf(own); {
	case err != nil:
		return err
	case other.Roster != 0:
		return fmt.Errorf("%w: detach it first", ErrTogether)
	case own.hook() != hook:
		return fmt.Errorf("it is attached at %v, and the others at %v: detach it first", own.hook(), hook)
	}
	if err := t.Add(dev.Device); err != nil {
		return err
	}
	return own.Point.Replace(own.program, theirs.program)
}

func checkSameLink(dev, model *device) error {
	has, err := dev.HasEthernet()
	if err != nil {
		return err
	}
	carries := map[bool]string{true: "Ethernet", false: "bare IP packets"}
	if needed, err := model.HasEthernet(); err != nil || has != needed {
		return cmp.Or(err, fmt.Errorf("it carries %s, and the others %s: attach it apart", carries[has], carries[needed]))
	}
	return nil
}

// leave detaches the handle's interface, whose lock the caller has.
func (a *Attachment) leave(id roster.Team) error {
	t, err := a.openTeam(id)
	if err != nil {
		return err
	}
	defer t.Close()
	return t.Leave(a.index, func() error { return a.onOwnProgram((*running).detach) })
}

// Retain keeps the flows, counters and bans of interfaces that are together in memory until Close,
// even if all of them go. [Options.Resume] then gives them to another interface. That works only
// if no change has replaced the program since the last Retain, so call it after each, and from time to time.
func (a *Attachment) Retain() error {
	return a.read(func(_ *device, now *running) error {
		program, err := now.program.Clone()
		if err != nil {
			return bpferr.Wrap("keep the program", err)
		}
		a.setRetained(program)
		return nil
	})
}

func (a *Attachment) setRetained(program *ebpf.Program) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.namespace.IsOpen() {
		_ = program.Close() // The handle has been closed meanwhile.
		program = nil
	}
	_ = a.retained.Close() // It may be nil.
	a.retained = program
}

// leftTables returns the retained tables if no interface uses them any more, and otherwise nil.
// The thread is in the namespace of the handle, which may be nil.
func (a *Attachment) leftTables(d Direction) *datapath.Datapath {
	if a == nil || a.direction != d {
		return nil
	}
	a.mu.Lock()
	program, err := a.retained.Clone()
	a.mu.Unlock()
	if program == nil || err != nil {
		return nil
	}
	defer program.Close()
	last := &running{program: program}
	if !a.isLastOfItsTeam(last) {
		return nil
	}
	tables, _ := openTables(last) // Empty tables will do in their place.
	return tables
}

// isLastOfItsTeam says no to a program that had a successor, whose entries it would misread.
func (a *Attachment) isLastOfItsTeam(last *running) bool {
	id, err := teamOf(last)
	if err != nil || id.Roster == 0 {
		return false
	}
	t, err := a.openTeam(id)
	if err != nil {
		return false
	}
	defer t.Close()
	if _, err := t.Any(); !errors.Is(err, team.ErrGone) {
		return false
	}
	_, generation, errGeneration := roster.TeamOf(last.program)
	status, errStatus := t.Roster.Status()
	return errGeneration == nil && errStatus == nil && status.Generation <= generation
}
