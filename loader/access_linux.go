package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/datapath"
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

// write runs f as the interface's only writer.
func (a *Attachment) write(f func(*device) error) error {
	return a.inNamespace(func() error {
		lock, err := a.lock()
		if err != nil {
			return err
		}
		defer lock.Close()
		dev, err := a.device()
		if err != nil {
			return err
		}
		return f(dev)
	})
}

func (a *Attachment) device() (*device, error) {
	dev, err := readDevice(a.index)
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.name = dev.name
	}
	return dev, err
}

// A callerError is one that needs no word about the interface.
type callerError struct{ error }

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
