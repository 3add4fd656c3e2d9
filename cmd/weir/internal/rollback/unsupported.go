//go:build !linux

package rollback

import (
	"errors"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

var errNeedsLinux = errors.New("undoing a change needs Linux")

// An Armed is a watchdog. Only Linux has any.
type Armed struct{}

// Arm needs Linux.
func Arm(string, loader.Direction, *policer.Policy, time.Duration, ...string) (*Armed, error) {
	return nil, errNeedsLinux
}

// ArmForBans needs Linux.
func ArmForBans(string, loader.Direction, []policer.Ban, []policer.Ban, time.Duration, ...string) (*Armed, error) {
	return nil, errNeedsLinux
}

// PendingBans needs Linux.
func PendingBans(string, loader.Direction) (deadline time.Time, waiting bool) { return deadline, false }

// Start needs Linux.
func (*Armed) Start() {}

// Cancel needs Linux.
func (*Armed) Cancel() {}

// Watch needs Linux.
func Watch() error { return errNeedsLinux }

// Pending needs Linux.
func Pending(string, loader.Direction) (deadline time.Time, waiting bool) { return deadline, false }

// Confirm needs Linux.
func Confirm(string, loader.Direction) (bool, error) { return false, errNeedsLinux }

// Warnings needs Linux.
func Warnings(string, loader.Direction) []loader.Warning { return nil }

// Forget needs Linux.
func Forget(string, loader.Direction) {}
