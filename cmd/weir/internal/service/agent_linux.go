package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const firstRetry, lastRetry = time.Second, time.Minute

// An agent is the goroutine that looks after one interface or one team, as the service's loop sees it.
type agent struct {
	*common
	duty *duty

	// The service's loop and the scrapes use these while the agent runs.
	name    atomic.Pointer[string]
	latest  atomic.Pointer[report]
	wakeUps chan struct{}
	// leave ends the agent. It detaches first if the cause is errDetach.
	leave context.CancelCauseFunc
	// leaving and loggedRefusal belong to the service's loop.
	leaving       bool
	loggedRefusal string

	// The rest belongs to the agent's goroutine.
	report
	backoff time.Duration
	retryAt time.Time
}

// A report is how an interface or a team stands. An agent publishes copies, which never change.
type report struct {
	// attachment is nil until a policy has been taken. For a team's interface it is the team's.
	attachment *loader.Attachment
	tables     *tableUse
	bans       *banCopy
	// applied is the last policy that was taken, which is an earlier one if the wish was refused.
	applied *policer.Policy
	// tried is the last wish that has an outcome here, and refusal is why it was not met.
	tried   *wish
	refusal error
	// lockedOut is set while the agent has been waiting long for another writer.
	lockedOut error
	warnings  []loader.Warning
	// ended says that the agent has left, and failure is why it could not detach.
	ended   bool
	failure error
}

var errDetach = errors.New("the interface is no longer to be policed")

func newAgent(c *common, d *duty, name string) *agent {
	a := &agent{common: c, duty: d, wakeUps: make(chan struct{}, 1)}
	a.name.Store(&name)
	a.latest.Store(new(report))
	return a
}

// start calls work, which returns why it could not detach once its context has ended.
func (a *agent) start(work func(context.Context) error) {
	var ctx context.Context
	ctx, a.leave = context.WithCancelCause(context.Background())
	go func() {
		a.failure = work(ctx)
		a.ended = true
		a.publish()
	}()
}

func (a *agent) dismiss(cause error) {
	a.leaving = true
	a.leave(cause)
}

// interfaceName is, for a team, the names and globs that select its interfaces.
func (a *agent) interfaceName() string { return *a.name.Load() }

func (a *agent) log() *slog.Logger { return a.duty.feed.log.With("interface", a.interfaceName()) }

func (a *agent) wanted() *wish { return a.duty.feed.wanted.Load() }

func (a *agent) publish() {
	a.latest.Store(new(a.report))
	nudge(a.reported)
}

// refuse notes why a wish was not met, and makes the time until the next try longer.
func (a *agent) refuse(cause error) {
	a.refusal, a.backoff = cause, min(max(2*a.backoff, firstRetry), lastRetry)
	a.retryAt = time.Now().Add(a.backoff)
}

func (a *agent) noteLockedOut(holder string) {
	cause := fmt.Errorf("%s %v: it is locked by %s", a.interfaceName(), a.duty.Direction, holder)
	if a.lockedOut == nil || a.lockedOut.Error() != cause.Error() {
		a.log().Warn("waiting for the interface's lock", "holder", holder)
		a.lockedOut = cause
		a.publish()
	}
}

// rest reports whether it was woken before the time was up.
func (a *agent) rest(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-a.wakeUps:
		return true
	case <-time.After(pause):
	}
	return false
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
