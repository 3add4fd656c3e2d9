//go:build !linux

package rollback

import (
	"errors"
	"io"

	"github.com/weir/weir/loader"
)

var errNeedsLinux = errors.New("undoing a change needs Linux")

// Start needs Linux.
func Start(string, loader.Direction, string) (io.Closer, error) { return nil, errNeedsLinux }

// Watch needs Linux.
func Watch([]string) error { return errNeedsLinux }
