// Package outfile writes a command's output files so that a run that fails leaves the old
// ones in place, and no run overwrites its own input.
package outfile

import (
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// ErrClash says that an output would overwrite an input or another output.
var ErrClash = errors.New("give it another name")

// A Group is the outputs of one run. Discard may be called while they are being written.
type Group struct {
	inputs []fs.FileInfo
	lock   sync.Mutex
	files  []*file
}

type file struct {
	*os.File
	// target is where the temporary File belongs. It is empty if File is a pipe or a device.
	target string
	packer *gzip.Writer
}

// Protect makes Create refuse a file under any of its names. It takes the results of a Stat,
// and ignores a failed one: whoever reads the input reports that.
func (g *Group) Protect(input fs.FileInfo, err error) {
	if err == nil && input.Mode().IsRegular() {
		g.inputs = append(g.inputs, input)
	}
}

// Create returns a writer whose data appears under path at Commit, compressed if the
// name ends in .gz. A pipe or a device is written directly.
func (g *Group) Create(path string) (io.Writer, error) {
	g.lock.Lock()
	defer g.lock.Unlock()
	f, err := g.open(path)
	if err != nil {
		// The name of the temporary file would only confuse.
		if inner := (*fs.PathError)(nil); errors.As(err, &inner) {
			err = inner.Err
		}
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	g.files = append(g.files, f)
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		f.packer = gzip.NewWriter(f.File)
		return f.packer, nil
	}
	return f.File, nil
}

func (g *Group) open(path string) (*file, error) {
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return g.openBeside(path, nil)
	case err != nil:
		return nil, err
	}
	for _, input := range g.inputs {
		if os.SameFile(input, old) {
			return nil, fmt.Errorf("it is an input of this run; %w", ErrClash)
		}
	}
	// Renaming would get past a read-only file's protection, so open it in any case.
	direct, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil || !old.Mode().IsRegular() {
		return &file{File: direct}, err
	}
	_ = direct.Close() // Nothing was written.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	return g.openBeside(path, old)
}

func (g *Group) openBeside(path string, old fs.FileInfo) (*file, error) {
	folder, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if err != nil {
		return nil, err
	}
	target := filepath.Join(folder, filepath.Base(path))
	for _, other := range g.files {
		if other.target == target {
			return nil, fmt.Errorf("it is another output of this run; %w", ErrClash)
		}
	}
	permissions := fs.FileMode(0o666)
	if old != nil {
		permissions = old.Mode().Perm()
	}
	temporary, err := os.OpenFile(filepath.Join(folder, ".weir-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	return &file{File: temporary, target: target}, err
}

// Commit puts the files in their places, once all of them are safely written.
func (g *Group) Commit() error {
	g.lock.Lock()
	defer g.lock.Unlock()
	for _, f := range g.files {
		if err := f.finish(); err != nil {
			return err
		}
	}
	for _, f := range g.files {
		if f.target == "" {
			continue
		}
		if err := os.Rename(f.Name(), f.target); err != nil {
			return err
		}
	}
	g.files = nil
	return nil
}

func (f *file) finish() error {
	if f.packer != nil {
		if err := f.packer.Close(); err != nil {
			return err
		}
	}
	if f.target != "" {
		if err := f.Sync(); err != nil {
			return err
		}
	}
	return f.Close()
}

// Discard removes whatever was not committed.
func (g *Group) Discard() {
	g.lock.Lock()
	defer g.lock.Unlock()
	for _, f := range g.files {
		// The run has already failed, with a better message than these could give.
		_ = f.Close()
		if f.target != "" {
			_ = os.Remove(f.Name())
		}
	}
	g.files = nil
}
