package loader

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// Update calls change with a copy of the running policy, and puts the result in its place.
// Each packet sees the old policy or the new one, and on any error the old one stays. Rules
// keep their counters by name, and their flows unless their key, unit, algorithm, window, slots
// or max-flows changed. Other writers wait meanwhile, so change must not write to the interface.
//
// If only overrides differ, the program stays on the interface, unless it needs more room or new code.
func (a *Attachment) Update(change func(*policer.Policy) error) error {
	return a.writeRunning(func(dev *device, now *running) error {
		view, err := readPolicy(now)
		if err != nil {
			return err
		}
		plan, err := planChange(view, change)
		if err != nil {
			return err
		}
		return a.takeOver(dev, now, view, plan, Options{Direction: a.direction})
	})
}

// UpdateOverrides is [Attachment.Update] for the overrides of a few flows, in a time that does not
// grow with the number of others. flows names them by rule, as [policer.Rule.ParseFlow] takes them.
//
// The rules that change is given have the overrides that name those flows or groups, and all that
// share a flow or a group with these. They lack the others, and may lack their Match. A change to
// anything but overrides is an error.
func (a *Attachment) UpdateOverrides(flows map[string][]string, change func(*policer.Policy) error) error {
	return a.writeRunning(func(dev *device, now *running) error {
		flows := primaryFlowNames(flows)
		tables, err := openTables(now)
		var view *datapath.View
		if errors.Is(err, ErrLayout) {
			view, err = readPolicy(now)
		} else if err == nil {
			defer tables.Close()
			if view, err = tables.ReadPart(flows); err != nil {
				err = kernelError("read the running policy", err)
			}
		}
		if err != nil {
			return err
		}
		plan, err := planChange(view, func(p *policer.Policy) error { return changeOverrides(p, view.IsPart, flows, change) })
		if err != nil {
			return err
		}
		if view.IsPart {
			if err := a.changePart(dev, now, tables, view, plan.Policy); !errors.Is(err, datapath.ErrNotInPlace) {
				return err
			}
			if view, plan, err = widen(now, tables, view, plan.Policy); err != nil {
				return err
			}
		}
		return a.takeOver(dev, now, view, plan, Options{Direction: a.direction})
	})
}

func (a *Attachment) writeRunning(f func(*device, *running) error) error {
	return a.write(func(dev *device) error {
		now, err := find(dev, a.direction)
		if err != nil {
			return err
		}
		defer now.program.Close()
		return f(dev, now)
	})
}

func planChange(view *datapath.View, change func(*policer.Policy) error) (Plan, error) {
	previous := withoutEnded(view.Policy)
	next := previous.Clone()
	if err := change(next); err != nil {
		return Plan{}, callerError{err}
	}
	next = next.Unmapped()
	if err := next.Validate(); err != nil {
		return Plan{}, callerError{err}
	}
	next, err := withPrimaryNames(withoutEnded(next), previous)
	if err != nil {
		return Plan{}, callerError{err}
	}
	return Plan{Policy: next, Previous: previous}, nil
}

func (a *Attachment) changePart(dev *device, now *running, tables *datapath.Datapath, part *datapath.View, next *policer.Policy) error {
	change, err := tables.Plan(part, next)
	if err != nil {
		return err
	}
	plan := Plan{Policy: next, Previous: part.Policy, Attached: true, Hook: now.site.hook()}
	return a.commit(dev, change, plan, Options{Direction: a.direction})
}

// widen turns a change to a part of the policy into one to the whole.
func widen(now *running, tables *datapath.Datapath, part *datapath.View, changed *policer.Policy) (*datapath.View, Plan, error) {
	next, err := tables.Whole(part, changed)
	if err != nil {
		return nil, Plan{}, kernelError("read the running policy", err)
	}
	next = withoutEnded(next)
	if err := next.Validate(); err != nil {
		return nil, Plan{}, callerError{err}
	}
	view, err := readPolicy(now)
	if err != nil {
		return nil, Plan{}, err
	}
	return view, Plan{Policy: next, Previous: withoutEnded(view.Policy)}, nil
}

// attachOver is Attach on an interface that has a policy. Unlike Update it need not be able
// to read that policy, which a later release may have stored.
func (a *Attachment) attachOver(dev *device, now *running, p *policer.Policy, o Options) error {
	if err := checkSameHook(now.site.hook(), o.Hook); err != nil {
		return err
	}
	plan := Plan{Policy: p}
	view, err := readPolicy(now)
	switch {
	case err == nil:
		plan.Previous = withoutEnded(view.Policy)
	case errors.As(err, new(unix.Errno)):
		return err
	default:
		// The kernel gave the policy's bytes, but this release cannot make sense of them.
		plan.Notes = []string{"the running policy is replaced without being compared, because a later release of weir stored it in a form that this one cannot read"}
	}
	return a.takeOver(dev, now, view, plan, o)
}

const afreshNote = "flows and counters start afresh, because another release of weir laid out the running tables"

// takeOver keeps the running program if it can, or else its tables, unless another release laid
// them out. The view is nil if the running policy cannot be read.
func (a *Attachment) takeOver(dev *device, now *running, view *datapath.View, plan Plan, o Options) error {
	plan.Attached, plan.Hook = true, now.site.hook()
	tables, err := openTables(now)
	if errors.Is(err, ErrLayout) {
		plan.Notes = append(plan.Notes, afreshNote)
		return a.swap(dev, now, datapath.Foreign(now.program), plan, o)
	}
	if err != nil {
		return err
	}
	defer tables.Close()
	if view != nil {
		// An override that has ended is a difference: the program goes by the monotonic clock, and
		// may be enforcing it still.
		change, err := tables.Plan(view, plan.Policy)
		if err == nil {
			return a.commit(dev, change, plan, o)
		}
		if !errors.Is(err, datapath.ErrNotInPlace) {
			return kernelError("change the overrides", err)
		}
	}
	return a.swap(dev, now, tables, plan, o)
}

// commit makes a change in place, which takes no memory.
func (a *Attachment) commit(dev *device, change *datapath.Change, plan Plan, o Options) error {
	if err := checkInterface(&plan, dev, o); err != nil {
		return err
	}
	if o.Approve != nil {
		if err := o.Approve(plan); err != nil {
			return err
		}
	}
	a.setNotes(plan.Notes)
	if err := change.Commit(); err != nil {
		return kernelError("change the overrides", err)
	}
	return nil
}

// swap loads a new program over the running one's tables, and trades the two.
func (a *Attachment) swap(dev *device, now *running, tables *datapath.Datapath, plan Plan, o Options) error {
	plan.Attached, plan.Hook = true, now.site.hook()
	kept := plan.Previous
	if tables.IsForeign() {
		kept = nil
	}
	if plan.Hook == XDP {
		plan.Notes = append(plan.Notes, xdpChangeNotes(a.host.driverOf(dev))...)
	}
	if err := prepare(&plan, dev, o, kept); err != nil {
		return err
	}
	a.setNotes(plan.Notes)
	path, err := load(&plan, dev, o.Direction, tables)
	if err != nil {
		return err
	}
	defer path.Close()
	if err := now.site.replace(now.program, path.Program()); err != nil {
		return fmt.Errorf("cannot swap in the new program, so the old policy stays: %w", err)
	}
	a.cache.drop()
	return nil
}

func readPolicy(now *running) (*datapath.View, error) {
	view, err := datapath.Read(now.program)
	if err != nil {
		return nil, kernelError("read the running policy", err)
	}
	return view, nil
}

func storedPolicy(now *running) (*policer.Policy, error) {
	view, err := readPolicy(now)
	if err != nil {
		return nil, err
	}
	return withoutEnded(view.Policy), nil
}

// withoutEnded returns the policy less the overrides whose time is up. It shares all else with p.
func withoutEnded(p *policer.Policy) *policer.Policy {
	now := time.Now()
	ended := func(o policer.Override) bool { return !o.Until.IsZero() && !now.Before(o.Until) }
	live := *p
	live.Rules = slices.Clone(p.Rules)
	for i, r := range live.Rules {
		if slices.ContainsFunc(r.Overrides, ended) {
			live.Rules[i].Overrides = slices.DeleteFunc(slices.Clone(r.Overrides), ended)
		}
	}
	return &live
}
