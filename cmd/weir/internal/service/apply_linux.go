package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// quietWait is how long a keeper waits for another writer before it counts as locked out.
const quietWait = 3 * time.Second

// errOvertaken says that the interface or the wish changed during a try, which therefore has to be repeated.
var errOvertaken = errors.New("overtaken by another change")

// A queue lets one keeper at a time load a program, so that hundreds of them neither swamp the
// CPUs nor all count on the same free memory.
type queue chan struct{}

// enter waits for a turn. The function that ends the turn may be called more than once.
func (q queue) enter(ctx context.Context) (endTurn func(), err error) {
	select {
	case q <- struct{}{}:
		return sync.OnceFunc(func() { <-q }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A takeover is what a keeper found on the interface, as its only writer, and then replaced.
type takeover struct {
	// event is attached, adopted or updated.
	event    string
	previous *policer.Policy
	// unconfirmed is the ticket of a change that waited for weir confirm, or nil.
	unconfirmed *rollback.Ticket
}

// apply attaches, adopts or updates, whichever it takes. It stops waiting when a new wish replaces this one.
func (k *keeper) apply(ctx context.Context, wanted *wish, policy *policer.Policy) error {
	if err := k.reserve(); err != nil {
		return err
	}
	turns, change := k.updates, k.update
	if k.attachment == nil {
		turns, change = k.attaches, k.attach
	}
	endTurn, err := turns.enter(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	if k.wanted.Load() != wanted {
		return errOvertaken
	}
	var found takeover
	err = change(policy, &found, func(holder string, waited time.Duration) error {
		endTurn() // The other interfaces need not wait for this one's lock.
		if k.wanted.Load() != wanted {
			return errOvertaken
		}
		if waited > quietWait {
			k.noteLockedOut(holder)
		}
		return ctx.Err()
	})
	if found.unconfirmed != nil {
		defer found.unconfirmed.Close()
	}
	if err != nil {
		return err
	}
	k.logTakeover(found, policy)
	k.applied = policy
	k.subject.Forget()
	// The unconfirmed change is gone now, and its rollback would only bring back an older policy.
	if found.unconfirmed != nil {
		if !found.unconfirmed.CallOff() {
			return errOvertaken
		}
		k.log().Info("called off a rollback, because the unconfirmed change is replaced")
	}
	return nil
}

func (k *keeper) attach(policy *policer.Policy, found *takeover, onWait func(string, time.Duration) error) error {
	name, options := k.interfaceName(), k.Options
	options.OnWait = onWait
	options.Approve = func(plan loader.Plan) error {
		if !linkHasName(k.index, name) {
			return errOvertaken
		}
		if *found = (takeover{"attached", plan.Previous, k.subject.Ticket()}); plan.Attached {
			found.event = "adopted"
		}
		return nil
	}
	attachment, err := loader.Attach(name, policy, options)
	if err == nil {
		k.attachment, k.tables = attachment, new(tableUse)
	}
	return err
}

// update goes by the handle, since the name may by now be another interface's.
func (k *keeper) update(policy *policer.Policy, found *takeover, onWait func(string, time.Duration) error) error {
	k.attachment.OnWait(onWait)
	return k.attachment.Update(func(running *policer.Policy) error {
		*found = takeover{"updated", new(*running), k.subject.Ticket()}
		*running = *policy.Clone()
		return nil
	})
}

func (k *keeper) noteLockedOut(holder string) {
	cause := fmt.Errorf("%s %v: it is locked by %s", k.interfaceName(), k.Options.Direction, holder)
	if k.lockedOut == nil || k.lockedOut.Error() != cause.Error() {
		k.log().Warn("waiting for the interface's lock", "holder", holder)
		k.lockedOut = cause
		k.publish()
	}
}

// logTakeover says what the interface lost or gained beyond the changes in the file.
func (k *keeper) logTakeover(found takeover, policy *policer.Policy) {
	log := k.log()
	if info, err := k.attachment.Info(); err == nil {
		log.Info(found.event, "direction", info.Direction, "hook", info.Hook)
	}
	for _, note := range k.attachment.Notes() {
		log.Info("note", "text", note)
	}
	switch {
	case found.event == "updated":
		for _, change := range undoneChanges(k.applied, found.previous, policy) {
			log.Warn("undid a change that was not in the file", "change", change)
		}
	case found.previous != nil:
		for _, change := range changes(found.previous, policy) {
			log.Info("changed", "change", change)
		}
	}
}

// undoneChanges returns the changes by hand that led from applied to running, less those that next has too.
func undoneChanges(applied, running, next *policer.Policy) []string {
	byHand := changes(applied, running)
	if len(byHand) == 0 {
		return nil
	}
	inFile := changes(applied, next)
	return slices.DeleteFunc(byHand, func(change string) bool { return slices.Contains(inFile, change) })
}

// changes leaves out overrides whose time is up, which a file may have and a running policy has not.
func changes(before, after *policer.Policy) []string {
	now := time.Now()
	ended := func(o policer.Override) bool { return !o.Until.IsZero() && !o.Until.After(now) }
	live := func(p *policer.Policy) *policer.Policy {
		if slices.ContainsFunc(p.Rules, func(r policer.Rule) bool { return slices.ContainsFunc(r.Overrides, ended) }) {
			p = p.Clone()
			for i := range p.Rules {
				p.Rules[i].Overrides = slices.DeleteFunc(p.Rules[i].Overrides, ended)
			}
		}
		return p
	}
	return describe.Changes(live(before), live(after))
}
