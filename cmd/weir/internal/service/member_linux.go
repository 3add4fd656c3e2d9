package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/loader"
)

// A lockedError says that a join gave up waiting for another writer.
type lockedError struct{ holder string }

func (e lockedError) Error() string { return "it is locked by " + e.holder }

// serveIn keeps the interface in the team until ctx ends. Joining again costs little and tells the
// team of a new name, so that is its answer to every event.
func (p *post) serveIn(ctx context.Context, t *team) error {
	for ctx.Err() == nil {
		if wanted := p.wanted(); wanted != p.tried {
			p.tried, p.backoff, p.retryAt = wanted, 0, time.Time{}
		}
		if !time.Now().Before(p.retryAt) {
			p.retryAt = time.Time{}
			p.noteJoin(ctx, t, p.join(ctx, t))
		}
		pause := time.Duration(math.MaxInt64)
		if !p.retryAt.IsZero() {
			pause = time.Until(p.retryAt)
		}
		p.rest(ctx, pause)
	}
	t.strike(p)
	// The policy may have come with the team's founding, which this agent need not have heard of.
	mayRunIt := p.reservation != nil && p.refusal == nil && t.founded.Load()
	if mayRunIt && errors.Is(context.Cause(ctx), errDetach) {
		return p.leaveTeam(t)
	}
	return nil
}

func (p *post) join(ctx context.Context, t *team) error {
	if err := p.reserve(); err != nil {
		return err
	}
	t.enrol(p)
	endTurn, err := t.turns.enter(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	// This join answers every wake-up so far. Another would only hold up the interfaces behind it.
	select {
	case <-p.wakeUps:
	default:
	}
	door, name := t.door.Load(), p.interfaceName()
	switch {
	case !linkHasName(p.index, name):
		return errOvertaken
	case door == nil:
		return loader.ErrNotAttached
	}
	err = door.Join(name)
	if errors.Is(err, loader.ErrTogether) {
		p.log().Info("leaves the interfaces that it was together with")
		if err = p.withOwnHandle(detachSoon); err == nil {
			err = door.Join(name)
		}
	}
	if err == nil && p.attachment != door {
		p.log().Info("joined", "together", t.interfaceName(), "direction", p.duty.Direction)
		p.attachment = door
	}
	return err
}

func (p *post) noteJoin(ctx context.Context, t *team, err error) {
	defer p.publish()
	locked, isLocked := errors.AsType[lockedError](err)
	if !isLocked {
		p.lockedOut, p.waited = nil, 0
	}
	switch {
	case err == nil:
		p.refusal, p.backoff = nil, 0
	case ctx.Err() != nil:
	case isLocked && p.waited < quietWait:
		p.waited, p.retryAt = p.waited+maxJoinWait, time.Now()
	case isLocked:
		p.noteLockedOut(locked.holder)
		p.retryAt = time.Now().Add(firstRetry)
	case errors.Is(err, errOvertaken) || p.isGone():
		p.refusal, p.retryAt = nil, time.Now().Add(firstRetry)
	case vanished(err):
		// There is no team to join. Its keeper founds one, and then calls the roll.
		p.attachment, p.refusal = nil, nil
		nudge(t.wakeUps)
	default:
		p.attachment = nil
		p.refuse(err)
	}
}

func (p *post) leaveTeam(t *team) error {
	// The bans end with the last interface to leave.
	if r := t.latest.Load(); r.attachment != nil {
		r.bans.save(r.attachment)
	}
	endTurn, _ := t.turns.enter(context.Background())
	defer time.AfterFunc(maxJoinWait, endTurn).Stop() // The others need not wait for this one's lock.
	defer endTurn()
	return p.withOwnHandle(p.detach)
}

// withOwnHandle calls use unless the interface runs no policy.
func (p *post) withOwnHandle(use func(*loader.Attachment) error) error {
	own, err := p.open()
	if vanished(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", p.interfaceName(), err)
	}
	defer own.Close()
	return use(own)
}
