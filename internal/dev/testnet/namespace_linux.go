package testnet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace. It starts with loopback up and IPv6 off on later
// interfaces, so that the only packets in it are those that the caller sends.
type Namespace struct {
	// Netlink works on this namespace, from any goroutine.
	Netlink *netlink.Handle
	handle  netns.NsHandle
}

// NewNamespace makes an empty namespace.
func NewNamespace() (*Namespace, error) {
	n := &Namespace{handle: netns.None()}
	err := onSpareThread(func() (err error) {
		if n.handle, err = netns.New(); err != nil {
			return err
		}
		n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err == nil {
		err = errors.Join(
			n.Netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
			n.Sysctl("ipv6/conf/default/disable_ipv6", "1"),
			n.Sysctl("ipv4/conf/default/rp_filter", "0"),
			n.Sysctl("ipv4/conf/all/rp_filter", "0"),
		)
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return n, nil
}

// Do runs f inside the namespace. Sockets that f opens and processes that it starts stay
// there; goroutines that it starts do not. It runs f on another goroutine, so f must not
// call testing.T's Fatal.
func (n *Namespace) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := netns.Set(n.handle); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// Start starts a command inside the namespace.
func (n *Namespace) Start(cmd *exec.Cmd) error { return n.Do(cmd.Start) }

// Run runs a command inside the namespace and waits for it.
func (n *Namespace) Run(cmd *exec.Cmd) error { return n.Do(cmd.Run) }

// Sysctl sets a value under /proc/sys/net.
func (n *Namespace) Sysctl(path, value string) error {
	return n.Do(func() error { return os.WriteFile("/proc/sys/net/"+path, []byte(value), 0) })
}

// FD returns the namespace's descriptor, which is valid until Close.
func (n *Namespace) FD() int { return int(n.handle) }

// Close lets the namespace go. The kernel frees it with its last socket and process.
func (n *Namespace) Close() {
	if n.Netlink != nil {
		n.Netlink.Close()
	}
	_ = n.handle.Close()
}

// onSpareThread runs f on a thread whose namespace it may change.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err == nil {
			err = f()
			// A thread that cannot go home stays locked, and so ends with the goroutine.
			if netns.Set(home) == nil {
				runtime.UnlockOSThread()
			}
			_ = home.Close()
		}
		done <- err
	}()
	return <-done
}
