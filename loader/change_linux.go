package loader

import (
	"cmp"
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
func (a *Attachment) Update(change func(*policer.Policy) error) error {
	return a.write(func(dev *device) error {
		now, err := find(dev, a.direction)
		if err != nil {
			return err
		}
		defer now.program.Close()
		previous, err := storedPolicy(now)
		if err != nil {
			return err
		}
		next := previous.Clone()
		if err := change(next); err != nil {
			return callerError{err}
		}
		if err := next.Validate(); err != nil {
			return callerError{err}
		}
		return a.takeOver(dev, now, Plan{Policy: withoutEnded(next), Previous: previous}, Options{Direction: a.direction})
	})
}

// attachOver is Attach on an interface that has a policy. Unlike Update it need not be able
// to read that policy, which a later release may have stored.
func (a *Attachment) attachOver(dev *device, now *running, p *policer.Policy, o Options) error {
	if err := checkSameHook(now.site.hook(), o.Hook); err != nil {
		return err
	}
	plan := Plan{Policy: p}
	var err error
	if plan.Previous, err = storedPolicy(now); errors.As(err, new(unix.Errno)) {
		return err
	} else if err != nil {
		// The kernel gave the policy's bytes, but this release cannot make sense of them.
		plan.Notes = []string{"the running policy is replaced without being compared, because a later release of weir stored it in a form that this one cannot read"}
	}
	return a.takeOver(dev, now, plan, o)
}

// takeOver keeps the running program's tables, unless another release laid them out.
func (a *Attachment) takeOver(dev *device, now *running, plan Plan, o Options) error {
	tables, err := openTables(now)
	if errors.Is(err, ErrLayout) {
		plan.Notes = append(plan.Notes, "flows and counters start afresh, because another release of weir laid out the running tables")
		return a.swap(dev, now, nil, plan, o)
	}
	if err != nil {
		return err
	}
	defer tables.Close()
	return a.swap(dev, now, tables, plan, o)
}

// swap loads a new program over the running one's tables, if any, and trades the two.
func (a *Attachment) swap(dev *device, now *running, tables *datapath.Datapath, plan Plan, o Options) error {
	plan.Attached, plan.Hook = true, now.site.hook()
	kept := plan.Previous
	if tables == nil {
		kept = nil
	}
	// After an upgrade the same policy still needs the new program.
	unchanged := kept != nil && tables.SameBuild() && tables.Runs(plan.Policy)
	if plan.Hook == XDP && !unchanged {
		plan.Notes = append(plan.Notes, xdpChangeNotes(a.host.driverOf(dev))...)
	}
	if err := prepare(&plan, dev, o, kept); err != nil {
		return err
	}
	a.setNotes(plan.Notes)
	if unchanged {
		return nil
	}
	path, err := load(&plan, dev, o.Direction, cmp.Or(tables, datapath.Foreign(now.program)))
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

func storedPolicy(now *running) (*policer.Policy, error) {
	p, err := datapath.StoredPolicy(now.program)
	if err != nil {
		return nil, kernelError("read the running policy", err)
	}
	return withoutEnded(p), nil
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
