//go:build !linux

package fifo

import (
	"io/fs"
	"os"
)

// Open is os.Open: only on Linux is the wait for a pipe's data bounded.
func (Wait) Open(path string) (fs.File, error) { return os.Open(path) }
