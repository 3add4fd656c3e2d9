//go:build !linux

package loader

import (
	"context"

	"github.com/weir/weir/policer"
)

// Apply needs Linux.
func (*Attachment) Apply(context.Context, ...policer.Change) error { return errNeedsLinux }

// ApplyWith needs Linux.
func (*Attachment) ApplyWith(context.Context, ApplyOptions, ...policer.Change) (Plan, error) {
	return Plan{}, errNeedsLinux
}

// Revert needs Linux.
func (*Attachment) Revert(context.Context, string) (Plan, error) { return Plan{}, errNeedsLinux }

// Changes needs Linux.
func (*Attachment) Changes() ([]policer.Change, error) { return nil, errNeedsLinux }

// LiveStatus needs Linux.
func (*Attachment) LiveStatus() (LiveStatus, error) { return LiveStatus{}, errNeedsLinux }

// BanOwners needs Linux.
func (*Attachment) BanOwners(policer.Ban) ([]string, error) { return nil, errNeedsLinux }

// CatchUp needs Linux.
func (*Attachment) CatchUp(context.Context) error { return errNeedsLinux }

// Confirm needs Linux.
func (*Attachment) Confirm(context.Context) (bool, error) { return false, errNeedsLinux }

// Undo needs Linux.
func (*Attachment) Undo(context.Context) error { return errNeedsLinux }

// SaveFlows needs Linux.
func (*Attachment) SaveFlows() error { return errNeedsLinux }

// Reload needs Linux.
func (*Attachment) Reload(context.Context, *policer.Policy, Options) error { return errNeedsLinux }
