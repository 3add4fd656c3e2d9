package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// Attach polices the interface named dev, until it is detached or the interface goes. If a
// policy runs there already, Attach replaces it as [Attachment.Update] does; tables of another
// layout are replaced by empty ones. When it fails, the interface is as it was.
func Attach(dev string, p *policer.Policy, o Options) (*Attachment, error) {
	return thisHost().attach(dev, p, o)
}

// checkRequest refuses what no interface could take.
func (h host) checkRequest(p *policer.Policy, o Options) error {
	if err := p.Validate(); err != nil {
		return err
	}
	switch {
	case o.Hook > TC:
		return fmt.Errorf("no such hook: %v", o.Hook)
	case o.Hook == XDP && o.Direction == Egress:
		return errorOf(policer.ErrInvalid, "XDP sees only ingress: for egress, use --hook tc")
	}
	return h.checkPreemption()
}

func (h host) attach(dev string, p *policer.Policy, o Options) (*Attachment, error) {
	if err := h.checkRequest(p, o); err != nil {
		return nil, err
	}
	p, err := withPrimaryNames(p.Unmapped(), nil)
	if err != nil {
		return nil, err
	}
	a, err := newAttachment(dev, o.Direction)
	if err != nil {
		return nil, err
	}
	a.host = h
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
	plan := Plan{Policy: p, Hook: cmp.Or(o.Hook, TC)}
	otherXDP, n := max(dev.nativeXDP, dev.genericXDP), needsOf(p)
	if err := checkXDPFree(dev, o.Hook); err != nil {
		return err
	}
	switch {
	case o.Hook == XDP:
		plan.Notes = xdpAttachNotes(a.host.driverOf(dev))
	case o.Hook == Auto && o.Direction == Ingress && otherXDP == 0 && !n.mark && !n.vlan:
		plan.Notes = xdpOffer(a.host.driverOf(dev))
	}
	if dev.Type() == "bridge" {
		plan.Notes = append(plan.Notes, bridgeNote)
	}
	var kept *policer.Policy
	tables := o.Resume.leftTables(o.Direction)
	if tables != nil {
		defer tables.Close()
		kept, _ = datapath.StoredPolicy(tables.Program()) // Without it, the tables' memory counts twice.
	}
	if err := prepare(&plan, dev, o, kept); err != nil {
		return err
	}
	a.setNotes(plan.Notes)
	return install(&plan, dev, o.Direction, a.host.newSite(dev, o.Direction, plan.Hook), tables)
}

const bridgeNote = "on a bridge, weir sees only what this host itself receives, sends or routes there, " +
	"not the frames that pass from one member to another: to police those, attach to the members"

// prepare makes every check that needs no change to the kernel, and then asks for approval.
// kept is the policy whose tables are at hand.
func prepare(plan *Plan, dev *device, o Options, kept *policer.Policy) error {
	if err := checkInterface(plan, dev, o); err != nil {
		return err
	}
	if err := checkMemory(plan.Policy, kept); err != nil || o.Approve == nil {
		return err
	}
	return o.Approve(*plan)
}

// checkInterface refuses a plan that the interface could not carry out, and adds its warnings.
func checkInterface(plan *Plan, dev *device, o Options) error {
	if err := checkLink(dev, plan.Hook); err != nil {
		return err
	}
	wayToTC := "use --hook tc"
	if plan.Attached {
		wayToTC = reattachAtTC
	}
	warnings, err := checkFit(dev, o.Direction, plan, wayToTC)
	plan.Notes = append(plan.Notes, warnings...)
	return err
}

// install loads a program and attaches it where there was none. tables may be nil.
func install(plan *Plan, dev *device, d Direction, at site, tables *datapath.Datapath) error {
	path, err := load(plan, dev, d, tables)
	if err != nil {
		return err
	}
	defer path.Close()
	return attachAt(at, path.Program())
}

func attachAt(at site, program *ebpf.Program) error {
	switch err := at.attach(program); {
	case errors.Is(err, os.ErrPermission):
		return kernelError("attach the program", err)
	case err != nil && at.hook() == XDP:
		return fmt.Errorf("the driver refused XDP (%w): use --hook tc", err)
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
	switch {
	case dev.team != nil:
		target.Roster = dev.team.roster
	case needsOf(plan.Policy).names:
		if target.Roster, err = rosterOfOne(dev); err != nil {
			return nil, kernelError("load the policy", err)
		}
		defer target.Roster.Close()
	}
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
