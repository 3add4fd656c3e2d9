package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// maxJoinWait is how long a join waits for another writer before the next interface has its turn.
const maxJoinWait = time.Second

// A team is the interfaces of a duty that are together. Its keeper attaches the policy and changes
// it for all. Each interface joins and leaves by itself, so that none waits for a policy to load.
type team struct {
	*agent
	// door is the handle through which interfaces join, or nil. It is not the keeper's own, since
	// a handle has one way of waiting.
	door atomic.Pointer[loader.Attachment]
	// turns lets one interface at a time join or leave, which is quicker than all polling one lock.
	turns queue
	// founding is held while the policy first goes on, so that it reaches no interface that has left.
	founding sync.Mutex
	founded  atomic.Bool
	// former is the keeper's handle from before all interfaces went, which has their flows, or nil.
	former *loader.Attachment

	mu sync.Mutex
	// members are the interfaces that are reserved for the team, whether or not they have joined.
	members map[*post]bool
}

func newTeam(c *common, d *duty) *team {
	return &team{agent: newAgent(c, d, d.Interfaces.String()), turns: make(queue, 1), members: map[*post]bool{}}
}

func (t *team) serve(ctx context.Context) error {
	defer t.setDoor(nil)
	defer t.setFormer(nil)
	return (&keeper{agent: t.agent, ward: t, team: t}).run(ctx)
}

func (t *team) enrol(posts ...*post) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range posts {
		t.members[p] = true
	}
}

func (t *team) strike(p *post) {
	t.founding.Lock()
	defer t.founding.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.members, p)
}

// roll returns the members by index.
func (t *team) roll() []*post {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Keys(t.members), func(a, b *post) int { return a.index - b.index })
}

func (t *team) hasMembers() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.members) > 0
}

func (t *team) setDoor(door *loader.Attachment) {
	if old := t.door.Swap(door); old != nil {
		_ = old.Close() // The handle has nothing to release on the interfaces.
	}
}

func (t *team) setFormer(handle *loader.Attachment) {
	if t.former != nil {
		_ = t.former.Close() // The handle has nothing to release on the interfaces.
	}
	t.former = handle
}

func (t *team) attach(policy *policer.Policy, o loader.Options) (*loader.Attachment, error) {
	t.founding.Lock()
	defer t.founding.Unlock()
	var names []string
	staying := map[string]bool{}
	for _, p := range t.roll() {
		name := p.interfaceName()
		if !staying[name] {
			teammates, err := p.leaveStrangers()
			if err != nil {
				continue // The interface's own agent tries again, and reports the cause.
			}
			for _, teammate := range teammates {
				staying[teammate] = true
			}
		}
		if linkHasName(p.index, name) {
			names = append(names, name)
		}
	}
	o.Resume = t.former
	attachment, err := loader.AttachTogether(names, policy, o)
	if attachment == nil {
		if first, ok := errors.AsType[*loader.JoinError](err); ok {
			err = first
		}
		return nil, err
	}
	t.founded.Store(true)
	t.setFormer(nil)
	if err := t.openDoor(attachment); err != nil {
		_ = attachment.Close()
		return nil, err
	}
	return attachment, nil
}

func (t *team) openDoor(attachment *loader.Attachment) error {
	info, err := attachment.Info()
	if err != nil {
		return err
	}
	door, err := loader.Open(info.Interface, info.Direction)
	if err != nil {
		return err
	}
	door.OnWait(func(holder string, waited time.Duration) error {
		if waited > maxJoinWait {
			return lockedError{holder}
		}
		return nil
	})
	t.setDoor(door)
	return nil
}

// callRoll wakes the members that do not run the policy, or have yet to learn that they do. Asking
// who does also finishes a change that a killed command left on only some of them.
func (t *team) callRoll(attachment *loader.Attachment) error {
	names, err := attachment.Interfaces()
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, p := range t.roll() {
		if _, runs := slices.BinarySearch(names, p.interfaceName()); !runs || !t.has(p.latest.Load()) {
			nudge(p.wakeUps)
		}
	}
	return nil
}

// has reports whether the member with this report has joined the team as it is now.
func (t *team) has(member *report) bool {
	return member.attachment != nil && member.attachment == t.door.Load()
}

func (t *team) subjects() (all []rollback.Subject) {
	for _, p := range t.roll() {
		all = append(all, p.subject)
	}
	return all
}

func (t *team) isGone() bool {
	return !slices.ContainsFunc(t.roll(), func(p *post) bool { return !p.isGone() })
}

func (t *team) bansKey() string {
	return fmt.Sprint(t.duty.Direction, " together ", t.interfaceName())
}

// Each member is reserved and detached by its own agent.
func (*team) reserve() error                  { return nil }
func (*team) detach(*loader.Attachment) error { return nil }
