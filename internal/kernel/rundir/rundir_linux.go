package rundir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Path is the folder. Only root can enter it, so no other user can hold up a change.
const Path = "/run/weir"

// Key returns a number for an interface of the calling thread's network namespace that no
// other interface on the machine has, and that survives a rename.
func Key(interfaceIndex int) (int64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	defer unix.Close(fd)
	// Cookies count up from boot and, unlike inode numbers, are never used again.
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace (weir needs Linux 6.1 or later): %w", err)
	}
	return int64(uint32(cookie))<<31 | int64(interfaceIndex), nil
}

// Lock waits until no other writer, in any process, works on the interface. Closing the
// result, or dying, lets the next one in. Each interface has one byte of one file, so
// nothing piles up as interfaces come and go.
func Lock(interfaceIndex int) (io.Closer, error) {
	key, err := Key(interfaceIndex)
	if err != nil {
		return nil, err
	}
	file, err := Open("lock", os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	for {
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK, Start: key, Len: 1})
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EINTR) {
			_ = file.Close()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
		}
	}
}

// Open opens a file in the folder, which it makes if need be.
func Open(name string, flags int) (file *os.File, err error) {
	if err = os.MkdirAll(Path, 0o700); err == nil {
		file, err = os.OpenFile(filepath.Join(Path, name), flags, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("changes need a writable %s: %w", Path, err)
	}
	return file, nil
}
