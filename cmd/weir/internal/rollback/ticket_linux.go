package rollback

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
)

const folder = rundir.System

// A Subject is one direction of one interface, whatever it is renamed to.
type Subject struct {
	key       int64
	direction loader.Direction
	// bans means its bans, and not its policy.
	bans bool
}

// SubjectAt returns the subject for an interface of the calling thread's network namespace.
func SubjectAt(interfaceIndex int, d loader.Direction) (Subject, error) {
	key, err := rundir.Key(interfaceIndex)
	return Subject{key: key, direction: d}, err
}

// lookUp returns the interface's own subject or, if one that is together with it has a ticket or
// an outcome, that one's: a change to one is a change to all.
func lookUp(dev string, d loader.Direction) (index int, s Subject, err error) {
	index, s, err = lookUpOwn(dev, d)
	// Mostly no interface has such a file, and then nobody needs to be asked.
	holders := s.neighboursWithFiles(index)
	if err != nil || len(holders) == 0 || slices.Contains(holders, s) {
		return index, s, err
	}
	for _, name := range togetherWith(dev, d) {
		if index, other, err := lookUpOwn(name, d); err == nil && slices.Contains(holders, other) {
			return index, other, nil
		}
	}
	return index, s, nil
}

// neighboursWithFiles returns the subjects of the same namespace and direction that have a ticket or
// an outcome. index is that of s.
func (s Subject) neighboursWithFiles(index int) (subjects []Subject) {
	firstKey := s.key - int64(index)
	files, _ := filepath.Glob(folder.Path("*-*-" + s.direction.String()))
	for _, file := range files {
		words := strings.Split(filepath.Base(file), "-")
		key, err := strconv.ParseInt(words[len(words)-2], 16, 64)
		if err == nil && key > firstKey && key-firstKey <= math.MaxInt32 && slices.Contains([]string{waitingFile, undoingFile, outcomeFile}, words[0]) {
			subjects = append(subjects, Subject{key: key, direction: s.direction})
		}
	}
	return subjects
}

func togetherWith(dev string, d loader.Direction) (names []string) {
	if a, err := loader.Open(dev, d); err == nil {
		defer a.Close()
		names, _ = a.Interfaces()
	}
	return names
}

func lookUpOwn(dev string, d loader.Direction) (index int, s Subject, err error) {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return 0, s, fmt.Errorf("look up interface %q: %w", dev, err)
	}
	s, err = SubjectAt(link.Attrs().Index, d)
	return link.Attrs().Index, s, err
}

// These begin the names of a subject's files in the run folder.
const (
	// waitingFile is a ticket.
	waitingFile = "confirm"
	// undoingFile is a ticket whose change is being undone at this moment.
	undoingFile = "undoing"
	// outcomeFile says how the last rollback went.
	outcomeFile = "outcome"
)

func (s Subject) name(file string) string {
	if s.bans && file != outcomeFile {
		file += "-bans"
	}
	return fmt.Sprintf("%s-%x-%v", file, s.key, s.direction)
}

// A Ticket is the open file of a change that is not confirmed. The file holds the deadline, once that
// is known, and the watchdog keeps it locked, so that one left by a killed watchdog means nothing.
type Ticket struct {
	subject Subject
	file    *os.File
}

// Ticket returns the ticket of the change that is not confirmed, or nil. The caller closes it.
func (s Subject) Ticket() *Ticket {
	// The third look finds a ticket that got its name back between the first two.
	for _, name := range []string{waitingFile, undoingFile, waitingFile} {
		if file := folder.OpenLocked(s.name(name)); file != nil {
			return &Ticket{s, file}
		}
	}
	return nil
}

// issue returns a new ticket, locked. The caller is the interface's only writer.
func (s Subject) issue() (*Ticket, error) {
	if earlier := s.Ticket(); earlier != nil {
		earlier.Close()
		return nil, errors.New("an earlier change still waits for `weir confirm`: confirm it, or let it run out")
	}
	folder.Remove(s.name(waitingFile))
	file, err := folder.Open(s.name(waitingFile), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return &Ticket{s, file}, nil
}

// Close releases the ticket's file, and answers nothing.
func (t *Ticket) Close() { _ = t.file.Close() }

// CallOff keeps the change. It returns false if the ticket has been answered already.
func (t *Ticket) CallOff() bool { return t.remove(waitingFile) }

func (t *Ticket) isAt(file string) bool { return folder.Names(t.subject.name(file), t.file) }

func (t *Ticket) remove(file string) bool { return t.isAt(file) && folder.Remove(t.subject.name(file)) }

func (t *Ticket) rename(from, to string) bool {
	return t.isAt(from) && os.Rename(folder.Path(t.subject.name(from)), folder.Path(t.subject.name(to))) == nil
}

// Pending reports whether a change to the interface waits to be confirmed, and until when.
// The time is zero while the change is being made.
func Pending(dev string, d loader.Direction) (deadline time.Time, waiting bool) {
	_, s, err := lookUp(dev, d)
	if err != nil {
		return deadline, false
	}
	return s.pending()
}

func (s Subject) pending() (deadline time.Time, waiting bool) {
	t := s.Ticket()
	if t == nil {
		return deadline, false
	}
	defer t.Close()
	text, _ := io.ReadAll(t.file)
	_ = deadline.UnmarshalText(text)
	return deadline, true
}

// Confirm keeps the change and the bans that wait on the interface, and reports whether any did.
// It needs no lock, so a stuck writer cannot make it late.
func Confirm(dev string, d loader.Direction) (bool, error) {
	_, s, err := lookUp(dev, d)
	if err != nil {
		return false, err
	}
	kept := false
	for _, s := range []Subject{s, s.ofBans()} {
		if t := s.Ticket(); t != nil {
			kept = t.CallOff() || kept
			t.Close()
		}
	}
	return kept, nil
}
