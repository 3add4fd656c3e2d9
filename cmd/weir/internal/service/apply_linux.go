package service

import (
	"context"
	"errors"
	"slices"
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

// A takeover is what a keeper found on the interface, as its only writer, and then replaced.
type takeover struct {
	// event is attached, adopted or updated.
	event    string
	previous *policer.Policy
	// unconfirmed has the tickets of changes that waited for weir confirm.
	unconfirmed []*rollback.Ticket
}

// apply attaches, adopts or updates, whichever it takes. It stops waiting when a new wish replaces this one.
func (k *keeper) apply(ctx context.Context, wanted *wish, policy *policer.Policy) error {
	if err := k.ward.reserve(); err != nil {
		return err
	}
	turns, change := k.loads.updates, k.update
	if k.attachment == nil {
		turns, change = k.loads.attaches, k.attach
	}
	endTurn, err := k.loads.enter(ctx, turns, wanted.kernelBytes)
	if err != nil {
		return err
	}
	defer endTurn()
	if k.wanted() != wanted {
		return errOvertaken
	}
	var found takeover
	err = change(policy, &found, func(holder string, waited time.Duration) error {
		endTurn() // The other interfaces need not wait for this one's lock.
		if k.wanted() != wanted {
			return errOvertaken
		}
		if waited > quietWait {
			k.noteLockedOut(holder)
		}
		return ctx.Err()
	})
	for _, ticket := range found.unconfirmed {
		defer ticket.Close()
	}
	if err != nil {
		return err
	}
	k.logTakeover(found, policy)
	k.applied = policy
	k.forgetRollbacks()
	// The unconfirmed change is gone now, and its rollback would only bring back an older policy.
	for _, ticket := range found.unconfirmed {
		if !ticket.CallOff() {
			return errOvertaken
		}
		k.log().Info("called off a rollback, because the unconfirmed change is replaced")
	}
	return nil
}

func (k *keeper) attach(policy *policer.Policy, found *takeover, onWait func(string, time.Duration) error) error {
	options := loader.Options{Direction: k.duty.Direction, Hook: k.duty.Hook, OnWait: onWait}
	options.Approve = func(plan loader.Plan) error {
		if *found = (takeover{"attached", plan.Previous, k.tickets()}); plan.Attached {
			found.event = "adopted"
		}
		return nil
	}
	attachment, err := k.ward.attach(policy, options)
	if err == nil {
		k.attachment, k.tables = attachment, new(tableUse)
	}
	return err
}

// update goes by the handle, since the name may by now be another interface's.
func (k *keeper) update(policy *policer.Policy, found *takeover, onWait func(string, time.Duration) error) error {
	k.attachment.OnWait(onWait)
	return k.attachment.Update(func(running *policer.Policy) error {
		*found = takeover{"updated", new(*running), k.tickets()}
		*running = *policy.Clone()
		return nil
	})
}

func (k *keeper) tickets() (open []*rollback.Ticket) {
	for _, subject := range k.ward.subjects() {
		if ticket := subject.Ticket(); ticket != nil {
			open = append(open, ticket)
		}
	}
	return open
}

func (k *keeper) forgetRollbacks() {
	for _, subject := range k.ward.subjects() {
		subject.Forget()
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
