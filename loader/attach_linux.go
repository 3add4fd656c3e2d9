package loader

import (
	"errors"
	"fmt"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// Attach polices the interface named dev, until it is detached or the interface goes. If a
// policy runs there already, Attach replaces it as [Attachment.Update] does; tables of another
// layout are replaced by empty ones. When it fails, the interface is as it was.
func Attach(dev string, p *policer.Policy, o Options) (*Attachment, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	switch {
	case o.Hook > TC:
		return nil, fmt.Errorf("no such hook: %v", o.Hook)
	case o.Hook == XDP && o.Direction == Egress:
		return nil, errorOf(policer.ErrInvalid, "XDP sees only ingress: for egress, use --hook tc")
	}
	a, err := newAttachment(dev, o.Direction)
	if err != nil {
		return nil, err
	}
	a.OnWait(o.OnWait)
	err = a.write(func(dev *device) error {
		now, err := find(dev, o.Direction)
		if errors.Is(err, ErrNotAttached) {
			return a.attachFirst(dev, withoutEnded(p), o)
		}
		if err != nil {
			return err
		}
		defer now.program.Close()
		return a.attachOver(dev, now, withoutEnded(p), o)
	})
	if err != nil {
		_ = a.Close()
		return nil, err
	}
	// The policy runs, so a failure to look at its neighbours is no failure of Attach.
	warnings, _ := a.Warnings()
	for _, w := range warnings {
		a.setNotes(append(a.Notes(), w.Text))
	}
	return a, nil
}

func (a *Attachment) attachFirst(dev *device, p *policer.Policy, o Options) error {
	plan := Plan{Policy: p, Hook: o.Hook}
	if o.Hook == Auto {
		var why string
		if plan.Hook, why = chooseHook(dev, o.Direction, needsOf(p)); why != "" {
			plan.Notes = []string{tookTC + why}
		}
	}
	if other := max(dev.nativeXDP, dev.genericXDP); plan.Hook == XDP && other != 0 {
		return fmt.Errorf("another program (id %d) has the XDP hook, and weir leaves it there: use --hook tc", other)
	}
	if err := prepare(&plan, dev, o, nil); err != nil {
		return err
	}
	err := install(&plan, dev, o.Direction)
	if refusal, ok := errors.AsType[xdpRefusalError](err); ok && o.Hook == Auto {
		plan.Hook, plan.Notes = TC, append(plan.Notes, fmt.Sprintf("%sthe driver refused XDP (%v)", tookTC, refusal.reason))
		err = install(&plan, dev, o.Direction)
	}
	a.setNotes(plan.Notes)
	return err
}

const tookTC = "took TC, because "

// An xdpRefusalError carries the kernel's reason for not taking an XDP program.
type xdpRefusalError struct{ reason error }

func (r xdpRefusalError) Error() string {
	return fmt.Sprintf("the driver refused XDP (%v): use --hook tc", r.reason)
}
func (r xdpRefusalError) Unwrap() error { return r.reason }

// prepare makes every check that needs no change to the kernel, and then asks for approval.
// kept is the policy whose tables are at hand.
func prepare(plan *Plan, dev *device, o Options, kept *policer.Policy) error {
	if ethernet, err := dev.hasEthernet(); err != nil {
		return err
	} else if !ethernet && plan.Hook == XDP {
		return errors.New("XDP is for Ethernet, and this interface carries bare IP packets: use --hook tc")
	}
	wayToTC := "use --hook tc"
	if plan.Attached {
		wayToTC = "detach first and attach with --hook tc"
	}
	warnings, err := checkFit(dev, o.Direction, plan.Hook, plan.Policy, wayToTC)
	if err != nil {
		return err
	}
	plan.Notes = append(plan.Notes, warnings...)
	if err := checkMemory(plan.Policy, kept); err != nil || o.Approve == nil {
		return err
	}
	return o.Approve(*plan)
}

// install loads a program and attaches it where there was none.
func install(plan *Plan, dev *device, d Direction) error {
	path, err := load(plan, dev, d, nil)
	if err != nil {
		return err
	}
	defer path.Close()
	err = newSite(dev, d, plan.Hook).attach(path.Program())
	switch {
	case err != nil && plan.Hook == XDP:
		return xdpRefusalError{err}
	case err != nil:
		return fmt.Errorf("cannot attach at TC: %w", err)
	}
	return nil
}

// load returns a program that is ready to go on the interface at once.
func load(plan *Plan, dev *device, d Direction, previous *datapath.Datapath) (*datapath.Datapath, error) {
	ethernet, err := dev.hasEthernet()
	if err != nil {
		return nil, err
	}
	target := datapath.Target{XDP: plan.Hook == XDP, Egress: d == Egress, NoEthernet: !ethernet}
	path, err := datapath.Load(plan.Policy, target, previous)
	if err != nil {
		return nil, kernelError("load the policy", err)
	}
	if err := path.Activate(); err != nil {
		_ = path.Close()
		return nil, kernelError("start the policy", err)
	}
	return path, nil
}
