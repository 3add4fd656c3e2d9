package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	firstRetry, lastRetry = time.Second, time.Minute
	// maxDetachWait is how long a keeper that leaves waits for another writer.
	maxDetachWait = 5 * time.Second
)

// A keeper keeps the wanted policy on one interface, in a goroutine of its own.
type keeper struct {
	*common
	index int

	// The service's loop and the scrapes use these while the keeper runs.
	name    atomic.Pointer[string]
	latest  atomic.Pointer[report]
	wakeUps chan struct{}
	// leave ends the keeper. It detaches first if the cause is errDetach.
	leave context.CancelCauseFunc
	// leaving and loggedRefusal belong to the service's loop.
	leaving       bool
	loggedRefusal string

	// The rest belongs to the keeper's goroutine.
	report
	reservation io.Closer
	subject     rollback.Subject
	// met is the last wish that the interface took.
	met *wish
	// applied is the last policy that it took, which is an earlier one if it refused the wish.
	applied *policer.Policy
	backoff time.Duration
	retryAt time.Time
}

// A report is how one interface stands. A keeper publishes copies, which never change.
type report struct {
	// attachment is nil until the interface has taken a policy.
	attachment *loader.Attachment
	tables     *tableUse
	// tried is the last wish that has an outcome here, and refusal is why it was not met.
	tried   *wish
	refusal error
	// lockedOut is set while the keeper has been waiting long for another writer.
	lockedOut error
	warnings  []loader.Warning
	// ended says that the keeper has left, and failure is why it could not detach.
	ended   bool
	failure error
}

var errDetach = errors.New("the interface is no longer to be policed")

func newKeeper(c *common, index int, name string) *keeper {
	k := &keeper{common: c, index: index, wakeUps: make(chan struct{}, 1)}
	k.name.Store(&name)
	k.latest.Store(new(report))
	return k
}

func (k *keeper) interfaceName() string { return *k.name.Load() }

func (k *keeper) log() *slog.Logger { return k.Log.With("interface", k.interfaceName()) }

func (k *keeper) publish() {
	k.latest.Store(new(k.report))
	nudge(k.reported)
}

// reserve keeps a second weir run off the interface, since each would undo the other.
func (k *keeper) reserve() error {
	if k.reservation != nil {
		return nil
	}
	key, err := rundir.Key(k.index)
	if err != nil {
		return err
	}
	if k.subject, err = rollback.SubjectAt(k.index, k.Options.Direction); err != nil {
		return err
	}
	hold, err := rundir.System.Hold(fmt.Sprintf("service-%x-%v", key, k.Options.Direction))
	if held, ok := errors.AsType[rundir.HeldError](err); ok {
		return fmt.Errorf("%s %v: another weir run serves it, %s: stop that one, or select other interfaces",
			k.interfaceName(), k.Options.Direction, held.Holder)
	}
	if err == nil {
		k.reservation = hold
	}
	return err
}

// run returns when ctx has ended and the keeper has let go of the interface.
func (k *keeper) run(ctx context.Context) {
	for ctx.Err() == nil {
		k.inspect()
		wanted := k.wanted.Load()
		if wanted != k.tried {
			k.backoff, k.retryAt = 0, time.Time{}
		}
		if wanted != k.met && !time.Now().Before(k.retryAt) {
			k.bringUpToDate(ctx, wanted)
			k.inspect()
			k.publish()
		}
		pause := lookEvery
		if wanted != k.met {
			pause = min(pause, time.Until(k.retryAt))
		}
		select {
		case <-ctx.Done():
		case <-k.wakeUps:
		case <-time.After(pause):
		}
	}
	if errors.Is(context.Cause(ctx), loader.ErrNoInterface) {
		k.subject.Forget()
	}
	k.failure, k.ended = k.release(errors.Is(context.Cause(ctx), errDetach)), true
	k.publish()
}

func (k *keeper) bringUpToDate(ctx context.Context, wanted *wish) {
	err := k.apply(ctx, wanted, wanted.policy)
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		k.proven.Store(wanted.policy)
		k.met, k.refusal, k.backoff = wanted, nil, 0
	case vanished(err) || errors.Is(err, errOvertaken) || linkIsGone(k.index):
		// That is no refusal, and the next look finds out what became of the interface.
		k.refusal, k.retryAt = nil, time.Now().Add(firstRetry)
	case errors.Is(err, loader.ErrBusy):
		// The wait was pause enough, and the policy should go on as soon as the lock is free.
		k.tried = wanted
		return
	default:
		k.refusal, k.backoff = err, min(max(2*k.backoff, firstRetry), lastRetry)
		k.retryAt = time.Now().Add(k.backoff)
		if proven := k.proven.Load(); k.attachment == nil && k.reservation != nil && proven != nil && proven != wanted.policy {
			if err := k.apply(ctx, wanted, proven); err != nil && ctx.Err() == nil && !errors.Is(err, errOvertaken) {
				k.log().Error("last good policy refused too", "error", err)
			}
		}
	}
	k.tried, k.lockedOut = wanted, nil
}

// release gives the interface up, and with detach ends the policing too.
func (k *keeper) release(detach bool) error {
	if k.reservation != nil {
		defer k.reservation.Close()
	}
	if k.attachment == nil {
		return nil
	}
	defer k.attachment.Close()
	if !detach {
		return nil
	}
	k.attachment.OnWait(func(holder string, waited time.Duration) error {
		if waited > maxDetachWait {
			return fmt.Errorf("it stays attached, because it is locked by %s: use weir detach once that has ended", holder)
		}
		return nil
	})
	if err := k.attachment.Detach(); err != nil {
		return err
	}
	k.log().Info("detached")
	// A watchdog that still waited would undo the next attach instead.
	if ticket := k.subject.Ticket(); ticket != nil {
		defer ticket.Close()
		ticket.CallOff()
	}
	k.subject.Forget()
	return nil
}

// vanished reports whether an interface or its attachment went while it was in use.
func vanished(err error) bool {
	return errors.Is(err, loader.ErrNoInterface) || errors.Is(err, loader.ErrNotAttached) || errors.Is(err, os.ErrClosed)
}

// nudge leaves one signal in a channel for any number of calls.
func nudge(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}
