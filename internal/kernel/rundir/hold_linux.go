package rundir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxHolderBytes bounds what is read of a holder's description.
const maxHolderBytes = 1024

// A Hold is a file that names the process which has it locked. The lock ends with that process,
// so the file that a killed one leaves behind means nothing.
type Hold struct {
	folder Folder
	name   string
	file   *os.File
}

// A HeldError says that another process has the hold.
type HeldError struct {
	// Holder is that process's id and command line, safe to print.
	Holder string
}

func (e HeldError) Error() string { return "held by " + e.Holder }

// Hold takes the hold of that name, or returns a HeldError at once.
func (f Folder) Hold(name string) (*Hold, error) {
	for {
		file, err := f.Open(name, os.O_RDWR|os.O_CREATE)
		if err != nil {
			return nil, err
		}
		locked, err := tryLock(file, unix.Flock_t{Type: unix.F_WRLCK})
		if locked && f.Names(name, file) {
			command := strings.Join(append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...), " ")
			// On a full file system the hold still works, and only lacks a name.
			_ = file.Truncate(0)
			fmt.Fprintf(file, "pid %d (%.200q)", os.Getpid(), command)
			return &Hold{f, name, file}, nil
		}
		_ = file.Close()
		if err != nil {
			return nil, err
		}
		if !locked {
			return nil, HeldError{f.holder(name)}
		}
		// The last holder removed the file after it was opened here, so the next try makes a new one.
	}
}

// Close gives the hold up.
func (h *Hold) Close() error {
	h.folder.Remove(h.name)
	return h.file.Close()
}

// holder describes the process that has the hold.
func (f Folder) holder(name string) string {
	if file := f.OpenLocked(name); file != nil {
		defer file.Close()
		if text, _ := io.ReadAll(io.LimitReader(file, maxHolderBytes)); len(text) > 0 {
			return string(text)
		}
	}
	return "a process that left no name"
}

// OpenLocked opens a file for reading if some process has it locked, and otherwise returns nil.
func (f Folder) OpenLocked(name string) *os.File {
	file, err := f.Open(name, os.O_RDONLY)
	if err != nil {
		return nil
	}
	if !isLocked(file, unix.Flock_t{Type: unix.F_WRLCK}) {
		_ = file.Close()
		return nil
	}
	return file
}

// tryLock takes a lock that belongs to the open file, so that goroutines exclude each other too.
func tryLock(file *os.File, lock unix.Flock_t) (bool, error) {
	err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return false, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return err == nil, nil
}

// isLocked reports whether another open file has a lock that conflicts with this one.
func isLocked(file *os.File, lock unix.Flock_t) bool {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
