// Command weir polices network traffic per flow, on Linux interfaces and in captures.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/weir/weir/internal/text/terminal"
	"github.com/weir/weir/policer"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	if err := execute(newRootCommand()); err != nil {
		fmt.Fprintln(terminal.NewWriter(os.Stderr), "weir:", err)
		os.Exit(exitStatus(err))
	}
}

func exitStatus(err error) int {
	if errors.As(err, new(usageError)) || errors.Is(err, policer.ErrInvalid) {
		return exitUsage
	}
	return exitFailed
}

// A usageError is a mistake in the command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}
