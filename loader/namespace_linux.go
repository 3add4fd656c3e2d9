package loader

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
)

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
