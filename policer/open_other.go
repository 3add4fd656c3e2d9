//go:build !linux

package policer

import (
	"io/fs"
	"os"
)

func (*reader) openFile(path string) (fs.File, error) { return os.Open(path) }
