package rollback

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
)

// A ticket is the name of a file in the run folder. It holds the deadline, once that is known,
// and the watchdog keeps it locked, so that one left by a killed watchdog means nothing.
type ticket string

func ticketFor(index int, d loader.Direction) (ticket, error) {
	key, err := rundir.Key(index)
	return ticket(fmt.Sprintf("confirm-%x-%v", key, d)), err
}

func (t ticket) path() string { return rundir.System.Path(string(t)) }

// issue returns the ticket's file, new and locked. The caller is the interface's only writer.
func (t ticket) issue() (*os.File, error) {
	if _, waiting := t.deadline(); waiting {
		return nil, errors.New("an earlier change still waits for `weir confirm`: confirm it, or let it run out")
	}
	t.take()
	file, err := rundir.System.Open(string(t), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", t.path(), err)
	}
	return file, nil
}

// deadline reports whether a watchdog waits. The time is zero while the change is being made.
func (t ticket) deadline() (deadline time.Time, waiting bool) {
	file, err := os.Open(t.path())
	if err != nil {
		return deadline, false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return deadline, false
	}
	text, _ := io.ReadAll(file)
	_ = deadline.UnmarshalText(text)
	return deadline, true
}

// take removes the ticket. Of several that race for it, one gets true.
func (t ticket) take() bool { return os.Remove(t.path()) == nil }

// is reports whether the ticket is still this file, and not gone or issued anew.
func (t ticket) is(file *os.File) bool {
	own, errOwn := file.Stat()
	named, errNamed := os.Stat(t.path())
	return errOwn == nil && errNamed == nil && os.SameFile(own, named)
}

// Pending reports whether a change to the interface waits to be confirmed, and until when.
func Pending(dev string, d loader.Direction) (deadline time.Time, waiting bool) {
	_, t, err := lookUp(dev, d)
	if err != nil {
		return deadline, false
	}
	return t.deadline()
}

// Confirm keeps the change that waits on the interface, and reports whether there was one.
func Confirm(dev string, d loader.Direction) (bool, error) {
	_, t, err := lookUp(dev, d)
	if err != nil {
		return false, err
	}
	_, waiting := t.deadline()
	return t.take() && waiting, nil
}

func lookUp(dev string, d loader.Direction) (index int, t ticket, err error) {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return 0, "", fmt.Errorf("look up interface %q: %w", dev, err)
	}
	t, err = ticketFor(link.Attrs().Index, d)
	return link.Attrs().Index, t, err
}
