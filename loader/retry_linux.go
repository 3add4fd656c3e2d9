package loader

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
)

// errStale says that what was being read changed meanwhile, so that reading again may succeed.
var errStale = errors.New("it changed while it was read")

// The pauses between attempts grow by retryStep, and come to about a second in all.
const (
	maxAttempts = 100
	retryStep   = 200 * time.Microsecond
)

// retry repeats a reading until no other process's change has interrupted it, or gives up.
func retry[T any](read func() (T, error)) (none T, err error) {
	for attempt := range maxAttempts {
		time.Sleep(time.Duration(attempt) * retryStep)
		value, err := read()
		if !errors.Is(err, errStale) && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return value, err
		}
	}
	return none, fmt.Errorf("another process changed the network's settings during each of %d attempts to read them: try again", maxAttempts)
}
