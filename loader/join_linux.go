package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/policer"
)

// errUnchecked says that only a reading of the policy can tell whether an interface may join.
var errUnchecked = errors.New("the policy has not been checked against such an interface")

// join gives an interface the team's program.
func (t *team) join(name string) error {
	index, err := indexOf(name)
	if err != nil {
		return err
	}
	lock, err := t.handle.lockInterface(context.Background(), index)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := t.admit(index, nil); !errors.Is(err, errUnchecked) {
		return err
	}
	policyLock, err := t.handle.lockKey(context.Background(), policyKey(t.Team))
	if err != nil {
		return err
	}
	defer policyLock.Close()
	var p *policer.Policy
	err = t.withRoster(func(*roster.Status) error {
		return t.withProgram(func(_ *device, now *running) (err error) {
			p, err = storedPolicy(now)
			return err
		})
	})
	if err != nil {
		return err
	}
	return t.admit(index, p)
}

// withProgram runs f on any of the team's interfaces. Without the roster's lock it may return errStale.
func (t *team) withProgram(f func(*device, *running) error) error {
	m, err := t.anyone(t.handle.index)
	if err != nil {
		return err
	}
	program, err := openProgram(m.id)
	if err != nil {
		return err
	}
	defer program.Close()
	return f(m.dev, &running{m.occupant, program})
}

// admit checks an interface against the running policy p or, if that is nil, against the status.
func (t *team) admit(index int, p *policer.Policy) error {
	return t.withRoster(func(status *roster.Status) error {
		if m, err := t.member(index); err != nil {
			return err
		} else if m != nil {
			return t.list(m.dev)
		}
		dev, err := readDevice(index)
		if err != nil {
			return err
		}
		return t.withProgram(func(model *device, theirs *running) error {
			d, hook := t.handle.direction, theirs.site.hook()
			if err := checkSameLink(dev, model); err != nil {
				return err
			}
			if p != nil {
				if _, err := checkFit(dev, d, &Plan{Policy: p, Hook: hook}, "attach them all with --hook tc"); err != nil {
					return err
				}
				checked := statusOf(p, max(status.FitMTU, uint32(dev.Attrs().MTU)))
				checked.Generation = status.Generation
				*status = checked
			} else if !surelyFits(dev, hook, *status) {
				return errUnchecked
			}
			return t.enter(dev, theirs)
		})
	})
}

// enter puts the team's program on an interface, in place of any policy of its own.
func (t *team) enter(dev *device, theirs *running) error {
	d, hook := t.handle.direction, theirs.site.hook()
	own, err := find(dev, d)
	if errors.Is(err, ErrNotAttached) {
		if err := checkXDPFree(dev, hook); err != nil {
			return err
		}
		if err := t.list(dev); err != nil {
			return err
		}
		return attachAt(t.handle.host.newSite(dev, d, hook), theirs.program)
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
	case own.site.hook() != hook:
		return fmt.Errorf("it is attached at %v, and the others at %v: detach it first", own.site.hook(), hook)
	}
	if err := t.list(dev); err != nil {
		return err
	}
	return own.site.replace(own.program, theirs.program)
}

// list puts an interface on the roster. Those that have gone make room if there is none.
func (t *team) list(dev *device) error {
	err := t.roster.Add(dev.index, dev.name)
	if errors.Is(err, unix.E2BIG) {
		if _, err = t.settle(); err == nil {
			err = t.roster.Add(dev.index, dev.name)
		}
	}
	if errors.Is(err, unix.E2BIG) {
		return fmt.Errorf("at most %d interfaces can be together", roster.MaxInterfaces)
	}
	return err
}

// leave detaches the handle's interface, whose lock the caller has. It does not finish an interrupted
// change first, because this interface may be what stands in that change's way.
func (a *Attachment) leave(id roster.Team) error {
	t, err := a.openTeam(id)
	if err != nil {
		return err
	}
	defer t.close()
	lock, err := a.lockKey(context.Background(), rosterKey(id))
	if err != nil {
		return err
	}
	err = a.onOwnProgram(func(now *running) error { return now.site.detach(now.program) })
	if err == nil {
		t.roster.Remove(a.index)
	}
	_ = lock.Close()
	t.repairIfInterrupted()
	return err
}

func checkSameLink(dev, model *device) error {
	has, err := dev.hasEthernet()
	if err != nil {
		return err
	}
	carries := map[bool]string{true: "Ethernet", false: "bare IP packets"}
	if needed, err := model.hasEthernet(); err != nil || has != needed {
		return cmp.Or(err, fmt.Errorf("it carries %s, and the others %s: attach it apart", carries[has], carries[needed]))
	}
	return nil
}
