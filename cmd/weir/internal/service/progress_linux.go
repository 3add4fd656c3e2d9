package service

import (
	"cmp"
	"slices"

	"github.com/weir/weir/loader"
)

// A progress says how far the crew is with one feed's policy. The zero value fits a feed without interfaces.
type progress struct {
	// pending says that some interface has neither taken it, refused it nor found itself locked out.
	pending bool
	// selected says that there is an interface for it, and policed that one has taken some policy.
	selected, policed bool
	// refusal and lockedOut are the first of each kind, or nil.
	refusal, lockedOut error
}

func (p progress) failure() error { return cmp.Or(p.refusal, p.lockedOut) }

func (p progress) plus(q progress) progress {
	return progress{
		p.pending || q.pending, p.selected || q.selected, p.policed || q.policed,
		cmp.Or(p.refusal, q.refusal), cmp.Or(p.lockedOut, q.lockedOut),
	}
}

// progress leaves out the feeds that have no interface.
func (c *crew) progress() map[*feed]progress {
	all := map[*feed]progress{}
	for _, a := range c.active() {
		if p := a.progress(); p.selected {
			all[a.duty.feed] = all[a.duty.feed].plus(p)
		}
	}
	return all
}

func (a *agent) progress() progress {
	r, t, wanted := a.latest.Load(), a.duty.team, a.wanted()
	p := progress{selected: true, policed: r.attachment != nil}
	switch {
	case t != nil && t.agent == a && !t.hasMembers():
		return progress{}
	case wanted == nil:
	case r.lockedOut != nil:
		p.lockedOut = r.lockedOut
	case t != nil && t.agent != a:
		// Until there is a team to join, its keeper's outcome is that of all.
		keeper := t.latest.Load()
		stalled := t.door.Load() == nil && (keeper.refusal != nil || keeper.lockedOut != nil)
		if r.tried == wanted {
			p.refusal = r.refusal
		}
		p.pending = p.refusal == nil && !t.has(r) && !stalled
	case r.tried == wanted:
		p.refusal = r.refusal
	default:
		p.pending = true
	}
	return p
}

// logRefusals logs an interface's reason only once, however often it is given.
func (c *crew) logRefusals() {
	for _, a := range c.active() {
		switch refusal := a.latest.Load().refusal; {
		case refusal == nil:
			a.loggedRefusal = ""
		case refusal.Error() != a.loggedRefusal:
			a.loggedRefusal = refusal.Error()
			a.log().Error("policy refused", "error", refusal)
		}
	}
}

// A side is one direction of the interface with a name.
type side struct {
	name      string
	direction loader.Direction
}

// absent returns the interfaces that were asked for by name and do not exist.
func (c *crew) absent() (missing []side) {
	seen := map[side]bool{}
	for _, p := range c.posts {
		if !p.leaving {
			seen[side{p.interfaceName(), p.duty.Direction}] = true
		}
	}
	for _, d := range *c.duties.Load() {
		for _, name := range slices.Sorted(slices.Values(d.Interfaces.names)) {
			if s := (side{name, d.Direction}); !seen[s] {
				missing, seen[s] = append(missing, s), true
			}
		}
	}
	return missing
}
