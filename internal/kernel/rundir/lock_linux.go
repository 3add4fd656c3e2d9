package rundir

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// tryEvery is how often a waiter tries the lock. It polls because Go cannot interrupt a blocking fcntl.
const tryEvery = 10 * time.Millisecond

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

// A Lock makes its owner the only writer of an interface, in any process. Closing it, or dying,
// lets the next one in.
type Lock struct {
	file *os.File
	// nameplate tells waiters who has the lock, because the kernel does not.
	nameplate *Hold
}

// Lock takes the lock of the interface with that Key. While another writer has it, Lock keeps
// calling wait with a description of that writer, and gives up with wait's first error.
//
// The lock is the byte of the file "lock" at the key.
func (f Folder) Lock(key int64, wait func(holder string) error) (*Lock, error) {
	file, err := f.Open("lock", os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	nameplate := fmt.Sprintf("writer-%x", key)
	if err := f.await(file, key, func() error { return wait(f.holder(nameplate)) }); err != nil {
		_ = file.Close()
		return nil, err
	}
	hold, _ := f.Hold(nameplate) // Without it the change can go ahead, and its waiters get no name.
	return &Lock{file, hold}, nil
}

// await locks a byte of the file. Waiters share a lock on the same byte of the file "waiters", and a
// newcomer who sees it lets them try first. Otherwise one who writes in a loop would starve them.
func (f Folder) await(file *os.File, key int64, wait func() error) error {
	waiters, err := f.Open("waiters", os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer waiters.Close()
	exclusive := unix.Flock_t{Type: unix.F_WRLCK, Start: key, Len: 1}
	if isLocked(waiters, exclusive) {
		time.Sleep(2 * tryEvery)
	}
	for {
		if locked, err := tryLock(file, exclusive); locked || err != nil {
			return err
		}
		if _, err := tryLock(waiters, unix.Flock_t{Type: unix.F_RDLCK, Start: key, Len: 1}); err != nil {
			return err
		}
		if err := wait(); err != nil {
			return err
		}
		time.Sleep(tryEvery)
	}
}

// Close releases the lock.
func (l *Lock) Close() error {
	if l.nameplate != nil {
		_ = l.nameplate.Close()
	}
	return l.file.Close()
}
