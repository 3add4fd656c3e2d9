//go:build !linux

package loader

import "context"

// Events needs Linux.
func (*Attachment) Events(context.Context, func(Event) error) error { return errNeedsLinux }

// EventsWith needs Linux.
func (*Attachment) EventsWith(context.Context, EventOptions, func(Event) error) error {
	return errNeedsLinux
}
