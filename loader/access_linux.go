package loader

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/errs"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/internal/kernel/team"
)

// withTables runs f outside the interface's namespace, because it may call the caller's code.
func (a *Attachment) withTables(f func(*datapath.Datapath) error) error {
	var tables *openedTables
	err := a.read(func(_ *device, now *running) (err error) {
		tables, err = a.cache.take(now)
		return err
	})
	if err != nil {
		a.cache.drop()
		return err
	}
	defer a.cache.keep(tables)
	return f(tables.Datapath)
}

// read runs f on the running program. Readers take no lock: a program and its maps stay whole
// while they are open, even if they have been swapped out.
func (a *Attachment) read(f func(*device, *running) error) error {
	return a.inNamespace(func() error {
		dev, err := a.device()
		if err != nil {
			return err
		}
		now, err := find(dev, a.direction)
		if err != nil {
			return err
		}
		defer now.program.Close()
		return f(dev, now)
	})
}

// write runs f as the only writer of the interface, and of all that are together with it.
func (a *Attachment) write(ctx context.Context, f func(*device) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.inNamespace(func() error {
		for {
			// Which lock is the right one can be known for sure only once it is held.
			if done, err := a.writeAs(ctx, a.knownTeam(), f); done || err != nil {
				return err
			}
		}
	})
}

// writeAs does nothing unless the interface is of that team, which is zero for one that is alone.
func (a *Attachment) writeAs(ctx context.Context, id roster.Team, f func(*device) error) (done bool, err error) {
	var lock *rundir.Lock
	if id.Roster == 0 {
		lock, err = a.lockInterface(ctx, a.index)
	} else {
		lock, err = a.lockKey(ctx, team.PolicyKey(id))
	}
	if err != nil {
		return false, err
	}
	defer lock.Close()
	dev, err := a.device()
	if err != nil {
		return false, err
	}
	if id.Roster == 0 {
		switch stray, err := a.recognize(dev); {
		case stray:
			return false, errors.New("it came from another network namespace, and still shares the tables of the interfaces " +
				"that it was together with there: detach it first")
		case err != nil && !errors.Is(err, ErrNotAttached):
			return false, err
		}
	}
	if a.knownTeam() != id {
		return false, nil
	}
	if id.Roster != 0 {
		if dev.team, err = a.openTeam(id); err != nil {
			return false, err
		}
		defer dev.team.Close()
		// This finishes the change of a writer who was killed.
		if err := dev.team.WithRoster(func(*roster.Status) error { return nil }); err != nil {
			return false, err
		}
	}
	return true, f(dev)
}

// recognize makes the handle stand for all that are together with the interface, and tells the
// program if the interface has been renamed. A stray runs the program of a team in another namespace.
func (a *Attachment) recognize(dev *device) (stray bool, err error) {
	now, err := find(dev, a.direction)
	if err != nil {
		return false, err
	}
	defer now.program.Close()
	id, stray, err := anyTeamOf(now)
	if err != nil || stray {
		return stray, err
	}
	a.setTeam(id)
	return false, noteName(dev, now)
}

// device returns the handle's interface or, once that has left its team, another of the team.
func (a *Attachment) device() (*device, error) {
	dev, err := a.teamDevice()
	if errors.Is(err, team.ErrGone) {
		a.setTeam(roster.Team{})
		dev, err = readDevice(a.index)
	}
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.name = dev.Name
	}
	return dev, err
}

func (a *Attachment) teamDevice() (*device, error) {
	id := a.knownTeam()
	if id.Roster == 0 {
		return readDevice(a.index)
	}
	t, err := a.openTeam(id)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	t.RepairIfInterrupted()
	m, err := t.Any()
	if errors.Is(err, team.ErrGone) {
		t.Repair()
	}
	if err != nil {
		return nil, err
	}
	if t.Roster.Name(m.Device.Index) == "" {
		// It is back from another namespace, and the program would go on taking it for a stranger.
		err = t.Roster.Add(m.Device.Index, m.Device.Name)
	}
	return &device{Device: m.Device}, err
}

// A callerError is one that needs no word about the interface.
type callerError struct{ error }

func (e callerError) Unwrap() error { return e.error }

// inNamespace runs f where the interface is, and names the interface in f's error.
func (a *Attachment) inNamespace(f func() error) error {
	namespace, err := a.borrowNamespace()
	if err == nil {
		defer namespace.Close()
		err = inNamespace(namespace, f)
	}
	if caller, ok := errors.AsType[callerError](err); ok || err == nil {
		return caller.error
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return fmt.Errorf("%s %v: %w", a.name, a.direction, err)
}

// borrowNamespace returns a descriptor that a concurrent Close cannot take away.
func (a *Attachment) borrowNamespace() (netns.NsHandle, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.namespace.IsOpen() {
		return netns.None(), os.ErrClosed
	}
	fd, err := unix.FcntlInt(uintptr(a.namespace), unix.F_DUPFD_CLOEXEC, 0)
	return netns.NsHandle(fd), err
}

const (
	// maxWaitForOne is far longer than a change takes, so a writer that needs more is stuck.
	maxWaitForOne = 20 * time.Second
	// maxWait bounds the wait in a queue of writers that does move.
	maxWait = 5 * time.Minute
)

// OnWait sets what later changes through this handle do while they wait, as [Options.OnWait] does.
func (a *Attachment) OnWait(f func(holder string, waited time.Duration) error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.onWait = f
}

// lockInterface waits to become an interface's only writer. The thread is in its namespace.
func (a *Attachment) lockInterface(ctx context.Context, index int) (*rundir.Lock, error) {
	key, err := rundir.Key(index)
	if err != nil {
		return nil, err
	}
	return a.lockKey(ctx, key)
}

func (a *Attachment) lockKey(ctx context.Context, key int64) (*rundir.Lock, error) {
	return a.waitForKey(ctx, key, true)
}

func (a *Attachment) waitForKey(ctx context.Context, key int64, callsOnWait bool) (*rundir.Lock, error) {
	start := time.Now()
	lastHolder, lastMoved := "", start
	return rundir.System.Lock(key, func(holder string) error {
		if holder != lastHolder {
			lastHolder, lastMoved = holder, time.Now()
		}
		a.mu.Lock()
		open, onWait := a.namespace.IsOpen(), a.onWait
		a.mu.Unlock()
		switch waited := time.Since(start); {
		case ctx.Err() != nil:
			return ctx.Err()
		case !open:
			return os.ErrClosed
		case time.Since(lastMoved) > maxWaitForOne || waited > maxWait:
			return errs.Of(ErrBusy, "gave up after %v, with nothing changed: the interface is locked by %s; let that finish, or end it",
				waited.Round(time.Second), holder)
		case callsOnWait && onWait != nil:
			return onWait(holder, waited)
		}
		return nil
	})
}

// threadNamespace does not use netns.Get, whose path is wrong where /proc belongs to another
// PID namespace.
func threadNamespace() (netns.NsHandle, error) {
	namespace, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return namespace, fmt.Errorf("open the network namespace in /proc: %w", err)
	}
	return namespace, nil
}

// inNamespace runs f with the calling thread in a network namespace. An interface's index
// means something only there, and the caller's goroutine may since have moved to any thread.
func inNamespace(namespace netns.NsHandle, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := threadNamespace()
	if err != nil {
		return err
	}
	defer home.Close()
	if home.Equal(namespace) {
		return f()
	}
	if err := netns.Set(namespace); err != nil {
		return fmt.Errorf("enter the interface's network namespace: %w", err)
	}
	defer func() {
		if netns.Set(home) != nil {
			// A second lock keeps other goroutines off a thread that cannot go home.
			runtime.LockOSThread()
		}
	}()
	return f()
}
