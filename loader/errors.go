package loader

import (
	"errors"
	"fmt"

	"github.com/weir/weir/internal/kernel/hooks"
)

// Errors to test for with errors.Is.
var (
	// ErrNoInterface says that the interface does not exist, or no longer does.
	ErrNoInterface = hooks.ErrNoInterface
	// ErrNotAttached says that no policy runs there. An Attachment gives it once it is
	// detached, and together with ErrNoInterface once its interface is gone.
	ErrNotAttached = hooks.ErrNotAttached
	// ErrBusy says that a change gave up waiting, because one other writer kept the interface
	// for 20 seconds, or a queue of them for 5 minutes. Nothing has changed.
	ErrBusy = errors.New("another writer has the interface")
	// ErrTogether says that an interface cannot join, because it is together with others.
	ErrTogether = errors.New("it is together with other interfaces already")
	// ErrLayout says that another release attached the program, with tables that this one
	// cannot read. It keeps policing. Info, Policy and Detach work, and Attach, Update and a first Ban replace it.
	ErrLayout = errors.New("attached by a release of weir with another table layout")
)

// A JoinError says why one interface is not together with the others, which go on without it.
type JoinError struct {
	Interface string
	Err       error
}

// Error names the interface and the cause.
func (e *JoinError) Error() string { return fmt.Sprintf("%s cannot join: %v", e.Interface, e.Err) }

// Unwrap returns the cause.
func (e *JoinError) Unwrap() error { return e.Err }
