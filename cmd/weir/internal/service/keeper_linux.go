package service

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A ward is what has one policy and one set of tables: an interface that is apart, or a team.
type ward interface {
	// reserve comes before any change. It fails while another weir run serves the ward.
	reserve() error
	// attach puts a policy on, in place of any that runs.
	attach(*policer.Policy, loader.Options) (*loader.Attachment, error)
	detach(*loader.Attachment) error
	// subjects are those whose changes may wait for weir confirm.
	subjects() []rollback.Subject
	isGone() bool
	// bansKey names the ward's bans in the state folder, the same after a reboot.
	bansKey() string
}

// A keeper keeps the wanted policy on a ward.
type keeper struct {
	*agent
	ward ward
	// team is the ward, or nil if that is one interface.
	team *team
	// met is the last wish that the ward took.
	met *wish
}

// run returns when ctx has ended and the keeper has let go of the ward.
func (k *keeper) run(ctx context.Context) error {
	for ctx.Err() == nil {
		k.inspect(ctx)
		wanted, pause := k.wanted(), lookEvery
		if wanted != k.tried {
			k.backoff, k.retryAt = 0, time.Time{}
		}
		due := func() bool { return wanted != k.met && (k.team == nil || k.team.hasMembers()) }
		if due() && !time.Now().Before(k.retryAt) {
			k.bringUpToDate(ctx, wanted)
			k.inspect(ctx)
			k.publish()
		}
		if due() {
			pause = min(pause, time.Until(k.retryAt))
		}
		// A team that could not be founded may just have got the interface that will do.
		if k.rest(ctx, pause) && k.team != nil && k.attachment == nil {
			k.retryAt = time.Time{}
		}
	}
	return k.release(errors.Is(context.Cause(ctx), errDetach))
}

func (k *keeper) bringUpToDate(ctx context.Context, wanted *wish) {
	proven := &k.duty.feed.proven
	err := k.apply(ctx, wanted, wanted.policy)
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		proven.Store(wanted.policy)
		k.met, k.refusal, k.backoff = wanted, nil, 0
	case vanished(err) || errors.Is(err, errOvertaken) || k.ward.isGone():
		// That is no refusal, and the next look finds out what became of the interface.
		k.refusal, k.retryAt = nil, time.Now().Add(firstRetry)
	case errors.Is(err, loader.ErrBusy):
		// The wait was pause enough, and the policy should go on as soon as the lock is free.
		k.tried = wanted
		return
	default:
		k.refuse(err)
		if last := proven.Load(); k.attachment == nil && last != nil && last != wanted.policy && k.ward.reserve() == nil {
			if err := k.apply(ctx, wanted, last); err != nil && ctx.Err() == nil && !errors.Is(err, errOvertaken) {
				k.log().Error("last good policy refused too", "error", err)
			}
		}
	}
	k.tried, k.lockedOut = wanted, nil
}

// release gives the ward up, and with detach ends the policing too.
func (k *keeper) release(detach bool) error {
	if k.attachment == nil {
		return nil
	}
	defer k.attachment.Close()
	k.bans.save(k.attachment)
	defer k.bans.close()
	if !detach {
		return nil
	}
	return k.ward.detach(k.attachment)
}
