package service

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/kernel/memory"
	"github.com/weir/weir/loader"
)

// maxStopSilence is how long a stop goes on with no agent leaving, before the rest count as stuck in
// the kernel. It is less than the 30 s after which Kubernetes kills, so that the log can name them.
const maxStopSilence = 25 * time.Second

// maxLookUps is about as many interfaces as can be looked up one by one in the time of a listing.
const maxLookUps = 32

// A duty is a Duty in force.
type duty struct {
	Duty
	feed *feed
	// team is nil unless the interfaces are together.
	team *team
}

// common is what all agents share.
type common struct {
	Config
	duties atomic.Pointer[[]*duty]
	loads  loadQueues
	// archive is nil without a state folder.
	archive *archive
	// reported tells the service's loop that some agent has published a report.
	reported chan struct{}
}

// dutyOf returns the first duty that selects an interface in a direction, or nil.
func (c *common) dutyOf(link net.Interface, direction loader.Direction) *duty {
	for _, d := range *c.duties.Load() {
		if d.Direction == direction && d.Interfaces.selects(link) {
			return d
		}
	}
	return nil
}

// heirOf returns the duty that takes over the flows of interfaces that were found together, or nil.
func (c *common) heirOf(names []string, direction loader.Direction) *duty {
	for _, name := range names {
		if d := c.dutyOf(net.Interface{Name: name}, direction); d != nil && d.Together {
			return d
		}
	}
	return nil
}

// A postKey has an interface's index, which survives a rename.
type postKey struct {
	index     int
	direction loader.Direction
}

// A crew is an agent for each selected interface and for each team. Only the service's loop uses it.
type crew struct {
	common
	posts map[postKey]*post
	teams []*team
	// founding says that a new team waits for interfaces which other duties have yet to give up.
	founding bool
}

func newCrew(config Config) *crew {
	c := &crew{posts: map[postKey]*post{}}
	c.Config, c.reported = config, make(chan struct{}, 1)
	c.loads = loadQueues{attaches: make(queue, 1), updates: make(queue, 1), freeBytes: memory.Free}
	c.duties.Store(new([]*duty))
	return c
}

// muster follows renames, sends away the agents of interfaces that are gone or no longer their
// duty's, and returns new posts, not yet started, for the interfaces that lack one. It looks only at
// the interfaces with these indexes, since a listing of hundreds takes long, or with nil at all.
func (c *crew) muster(only map[int]bool) (recruits []*post, err error) {
	var links []net.Interface
	if c.founding || len(only) > maxLookUps {
		only = nil
	}
	if only == nil {
		links, err = net.Interfaces()
	} else {
		links, err = linksAt(only)
	}
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	listed := make(map[int]bool, len(links))
	// A team is founded only once it has the interfaces that it takes over, whose flows it should keep.
	incomplete := map[*duty]bool{}
	for _, link := range links {
		if listed[link.Index] {
			continue
		}
		listed[link.Index] = true
		for _, direction := range []loader.Direction{loader.Ingress, loader.Egress} {
			d, p := c.dutyOf(link, direction), c.posts[postKey{link.Index, direction}]
			switch {
			case p != nil:
				c.review(p, link.Name, d)
				if d != nil && d != p.duty && d.team != nil && d.team.door.Load() == nil {
					incomplete[d] = true
				}
			case d != nil:
				recruits = append(recruits, &post{agent: newAgent(&c.common, d, link.Name), index: link.Index})
			}
		}
	}
	for _, p := range c.posts {
		// A listing can miss an interface if others come or go meanwhile.
		if (only == nil || only[p.index]) && !listed[p.index] && !p.leaving && p.isGone() {
			p.log().Info("interface gone")
			p.dismiss(loader.ErrNoInterface)
		}
	}
	c.founding = len(incomplete) > 0
	return slices.DeleteFunc(recruits, func(p *post) bool { return incomplete[p.duty] }), nil
}

// review takes the interface's name and duty as they are now.
func (c *crew) review(p *post, name string, d *duty) {
	if p.leaving {
		return
	}
	if p.interfaceName() != name {
		p.log().Info("renamed", "to", name)
		p.name.Store(&name)
		defer nudge(p.wakeUps)
	}
	switch {
	case d == p.duty:
	case d == nil:
		p.dismiss(errDetach)
	case d.feed.wanted.Load() == nil:
		// The policy that it has is better than none.
	case p.duty.Together && c.inForce(p.duty), d.Hook != loader.Auto && d.Hook != cmp.Or(p.duty.Hook, loader.TC):
		// Its team goes on without it, or its program must go to another hook.
		p.dismiss(errDetach)
	default:
		p.dismiss(nil) // The next agent adopts what runs, so no packet goes unpoliced.
	}
}

func (c *crew) inForce(d *duty) bool { return slices.Contains(*c.duties.Load(), d) }

// employ enrols a team's interfaces all at once, so that it is founded on the one with most to keep.
func (c *crew) employ(recruits []*post) {
	members := map[*team][]*post{}
	for _, p := range recruits {
		if t := p.duty.team; t != nil && p.reserve() == nil {
			members[t] = append(members[t], p)
		}
	}
	for t, posts := range members {
		t.enrol(posts...)
	}
	for _, p := range recruits {
		c.posts[postKey{p.index, p.duty.Direction}] = p
		p.start(p.serve)
	}
}

// agents returns all, also those that are leaving.
func (c *crew) agents() (all []*agent) {
	for _, p := range c.posts {
		all = append(all, p.agent)
	}
	for _, t := range c.teams {
		all = append(all, t.agent)
	}
	return all
}

// forgetEnded drops the agents that have left, and returns why any could not detach.
func (c *crew) forgetEnded() (failures []error) {
	ended := func(a *agent) bool {
		r := a.latest.Load()
		if r.failure != nil {
			failures = append(failures, r.failure)
		}
		return r.ended
	}
	maps.DeleteFunc(c.posts, func(_ postKey, p *post) bool { return ended(p.agent) })
	c.teams = slices.DeleteFunc(c.teams, func(t *team) bool { return ended(t.agent) })
	for _, t := range c.teams {
		if !t.leaving && !c.inForce(t.duty) && !t.hasMembers() {
			t.dismiss(nil)
		}
	}
	return failures
}

// active returns the agents that are not leaving, by name.
func (c *crew) active() []*agent {
	agents := slices.DeleteFunc(c.agents(), func(a *agent) bool { return a.leaving })
	slices.SortFunc(agents, func(a, b *agent) int { return cmp.Compare(a.interfaceName(), b.interfaceName()) })
	return agents
}

// disband ends every agent, and with detach the policing too.
func (c *crew) disband(detach bool) error {
	var cause error
	if detach {
		cause = errDetach
	}
	for _, a := range c.agents() {
		a.dismiss(cause)
	}
	for failures := c.forgetEnded(); ; failures = append(failures, c.forgetEnded()...) {
		if len(c.posts)+len(c.teams) == 0 {
			return errors.Join(failures...)
		}
		select {
		case <-c.reported:
		case <-time.After(maxStopSilence):
			for _, a := range c.agents() {
				failures = append(failures, fmt.Errorf("%s: gave up waiting for the kernel after %v, so it may stay attached", a.interfaceName(), maxStopSilence))
			}
			return errors.Join(failures...)
		}
	}
}
