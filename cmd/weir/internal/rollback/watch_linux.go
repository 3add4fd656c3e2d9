package rollback

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	// checkEvery is how soon a watchdog ends after the change is confirmed.
	checkEvery = 100 * time.Millisecond
	// maxChangeTime starts the clock for a command that is stuck, perhaps with its change in force.
	maxChangeTime = 30 * time.Second
	// quietWait is how long the watchdog waits for another writer before it raises the alarm.
	quietWait = 2 * time.Second

	firstRetry, lastRetry = 250 * time.Millisecond, 15 * time.Second
	// retryFor bounds the tries, and retryAfterSignal does once the watchdog is told to end.
	retryFor, retryAfterSignal = 24 * time.Hour, 10 * time.Second
)

var (
	errCalledOff = errors.New("the change was confirmed")
	errNoChange  = errors.New("the policy stays as it is")
)

type watchdog struct {
	order
	ticket *Ticket
	// dev is the interface's name at the last look.
	dev string
	// changeOver is closed when the command that makes the change has finished, or has died.
	changeOver chan struct{}
	// lastAlarm keeps one cause from being logged at every try.
	lastAlarm string
	// earlierBans are to be put back, also if a try fails after it has lifted the later ones.
	earlierBans []policer.Ban
}

// Watch is the watchdog's main function.
func Watch() error {
	// A login manager that ends a dead session's processes sends SIGTERM, and SIGHUP with it.
	// Nobody will confirm then, and SIGKILL comes next, so the time is up at once.
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)

	w := watchdog{changeOver: make(chan struct{})}
	if err := gob.NewDecoder(os.Stdin).Decode(&w.order); err != nil {
		return fmt.Errorf("this command is for weir's own use, by --confirm: %w", err)
	}
	subject, err := SubjectAt(w.Index, loader.Direction(w.Direction))
	if err != nil {
		return err
	}
	subject.bans = w.ForBans
	w.ticket, w.dev = &Ticket{subject, os.NewFile(3, "ticket")}, fmt.Sprint("interface ", w.Index)
	defer w.ticket.Close()
	fmt.Fprintln(os.Stdout)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(w.changeOver)
	}()
	select {
	case <-w.changeOver:
	case <-signalled.Done():
	case <-time.After(maxChangeTime):
	}

	_, _ = w.ticket.file.WriteString(time.Now().Add(w.Wait).Format(time.RFC3339Nano))
	if w.sleep(signalled, w.Wait); !w.ticket.isAt(waitingFile) {
		return nil
	}
	trying, giveUp := context.WithTimeout(context.Background(), retryFor)
	defer giveUp()
	context.AfterFunc(signalled, func() { time.AfterFunc(retryAfterSignal, giveUp) })
	return w.undoWithRetries(trying)
}

// sleep returns early if the change is confirmed or ctx ends.
func (w *watchdog) sleep(ctx context.Context, duration time.Duration) {
	for end := time.Now().Add(duration); w.ticket.isAt(waitingFile) && ctx.Err() == nil && time.Now().Before(end); {
		time.Sleep(min(checkEvery, time.Until(end)))
	}
}

func (w *watchdog) undoWithRetries(ctx context.Context) error {
	subject := w.ticket.subject
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		err := w.undo(ctx)
		switch {
		case err == nil:
			logLine(w.line("undid a change that was not confirmed"))
			if !w.ForBans || w.lastAlarm != "" {
				subject.Forget()
			}
			if len(w.Previous) > 0 {
				subject.record(Undone, "a change that was not confirmed was undone at "+time.Now().Format(time.RFC3339)+
					", so the running policy is the earlier one, and may not be your file's")
			}
			w.ticket.remove(undoingFile)
			return nil
		case w.ticket.rename(undoingFile, waitingFile):
		case !w.ticket.isAt(waitingFile) || w.nothingToUndo(err):
			if w.ticket.CallOff(); w.lastAlarm != "" {
				logLine(w.line("the change no longer needs undoing: it was confirmed, replaced or detached"))
				subject.Forget()
			}
			return nil
		}
		if ctx.Err() != nil {
			w.complain("weir has given up", err)
			w.ticket.CallOff()
			return err
		}
		if !errors.Is(err, loader.ErrBusy) { // The wait has raised its own alarm.
			w.complain(keepsTrying, err)
		}
		w.sleep(ctx, pause)
	}
}

// nothingToUndo tells a policy that has gone from one that a stuck command has yet to attach.
func (w *watchdog) nothingToUndo(err error) bool {
	select {
	case <-w.changeOver:
		return errors.Is(err, loader.ErrNotAttached) || errors.Is(err, loader.ErrNoInterface)
	default:
		return false
	}
}

// undo makes one try. It leaves the ticket at undoingFile if it got as far as deciding.
func (w *watchdog) undo(ctx context.Context) error {
	link, err := netlink.LinkByIndex(w.Index)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return loader.ErrNoInterface
	}
	if err != nil {
		return err
	}
	w.dev = link.Attrs().Name
	a, err := loader.Open(w.dev, w.ticket.subject.direction)
	if err != nil {
		return err
	}
	defer a.Close()
	a.OnWait(func(holder string, waited time.Duration) error {
		locked := errors.New("the interface is locked by " + holder)
		switch {
		case ctx.Err() != nil || !w.ticket.isAt(waitingFile):
			// A try that has decided already must not wait: the other writer calls for a new decision.
			return locked
		case waited > quietWait:
			w.complain(keepsTrying, locked)
		}
		return nil
	})
	if w.ForBans {
		return w.undoBans(a)
	}
	err = a.Update(func(p *policer.Policy) error {
		if !w.ticket.rename(waitingFile, undoingFile) {
			return errCalledOff
		}
		if len(w.Previous) == 0 {
			return errNoChange
		}
		*p = policer.Policy{}
		return p.UnmarshalBinary(w.Previous)
	})
	if errors.Is(err, errNoChange) {
		// Detach takes the lock anew. Until it has, the renamed ticket keeps a new --confirm out.
		return a.Detach()
	}
	return err
}

const keepsTrying = "weir keeps trying"

// complain says that the change is still in force, wherever an operator may look.
func (w *watchdog) complain(outlook string, cause error) {
	text := fmt.Sprintf("could not undo a change that was not confirmed, and %s: %v", outlook, cause)
	if text != w.lastAlarm {
		w.lastAlarm = text
		w.ticket.subject.record(Failed, text)
		alarm(w.line(text))
	}
}

func (w *watchdog) line(text string) string {
	return fmt.Sprintf("%s %v: %s", w.dev, w.ticket.subject.direction, text)
}
