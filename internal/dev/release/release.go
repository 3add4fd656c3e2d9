// Package release builds the released weir command from the repository's history, for tests and
// benchmarks that compare today's program with it or take over what it attached.
package release

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Commit is the released commit.
const Commit = "a0d62c3"

// Build returns the path of the released command, which it builds once and keeps in the user's
// cache. The working folder must be inside a clone that has the commit. Several processes may call
// Build at once.
func Build() (path string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path = filepath.Join(cache, "weir", "release-"+Commit, "weir")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := buildAt(path); err != nil {
		return "", fmt.Errorf("build the released weir from commit %s, which the clone must have: %w", Commit, err)
	}
	return path, nil
}

// buildAt works in a folder of its own and renames the result, so that nobody finds half a program.
func buildAt(path string) (err error) {
	root, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), "build-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	for _, step := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(work, "source.tar"), Commit},
		{"tar", "-xf", "source.tar"},
		// With -trimpath the folder's name is no part of the build, so Go's cache serves it.
		{"go", "build", "-trimpath", "-buildvcs=false", "-o", "weir", "./cmd/weir"},
	} {
		if _, err := output(work, step[0], step[1:]...); err != nil {
			return err
		}
	}
	return os.Rename(filepath.Join(work, "weir"), path)
}

// output runs a program in dir, and puts what it complained of into the error.
func output(dir, name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		return "", fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(exit.Stderr))
	}
	return string(bytes.TrimSpace(out)), err
}
