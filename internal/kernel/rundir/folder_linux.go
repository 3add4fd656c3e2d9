package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Folder is the path of a run folder.
type Folder string

// System is the folder that all of weir's processes on a machine share.
const System Folder = "/run/weir"

// Path returns the path of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

// Open opens a regular file in the folder, and with os.O_CREATE makes the folder too. It follows
// no symlink, does not wait for the other end of a FIFO, and refuses a folder that others can write to.
func (f Folder) Open(name string, flags int) (*os.File, error) {
	if flags&os.O_CREATE != 0 {
		if err := os.MkdirAll(string(f), 0o700); err != nil {
			return nil, f.unwritable(err)
		}
	}
	if err := f.checkPrivate(); err != nil {
		return nil, err
	}
	path := f.Path(name)
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is a symlink or a special file, which weir never puts there: remove it", path)
	}
	file, err := os.OpenFile(path, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, f.unwritable(err)
	}
	return file, nil
}

// Remove removes a file. Of several processes that race to do so, one gets true.
func (f Folder) Remove(name string) bool {
	return f.checkPrivate() == nil && os.Remove(f.Path(name)) == nil
}

// Names reports whether the name still belongs to this open file.
func (f Folder) Names(name string, file *os.File) bool {
	own, errOwn := file.Stat()
	named, errNamed := os.Lstat(f.Path(name))
	return errOwn == nil && errNamed == nil && os.SameFile(own, named)
}

// checkPrivate refuses a folder in which another user could hold up a change, call a rollback
// off, or plant a link to a file that root would then write to.
func (f Folder) checkPrivate() error {
	info, err := os.Lstat(string(f))
	if err != nil {
		return f.unwritable(err)
	}
	switch owner := int(info.Sys().(*syscall.Stat_t).Uid); {
	case !info.IsDir():
		return fmt.Errorf("%s is a symlink or a file, and must be a folder: remove it, and weir makes one", f)
	case owner != 0 && owner != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d, who could tamper with weir's locks: remove it, and weir makes its own", f, owner)
	case info.Mode()&0o022 != 0:
		return fmt.Errorf("%s is writable by others (mode %o), who could tamper with weir's locks: remove it, and weir makes its own",
			f, info.Mode().Perm())
	}
	return nil
}

func (f Folder) unwritable(err error) error {
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = inPath.Err
	}
	return fmt.Errorf("changes need a writable %s: %w", f, err)
}
