// Package hooks puts programs on an interface's XDP, tcx or clsact hook, and lists those that are there.
// It knows no policy. All of it works in the network namespace of the calling thread.
package hooks

import "errors"

// Package loader exports these, and says what they mean.
var (
	ErrNoInterface = errors.New("no such interface")
	ErrNotAttached = errors.New("no policy is attached")
)
