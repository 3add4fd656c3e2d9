//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
)

// A builtCommand is the weir command, in a folder that also holds its input files.
type builtCommand struct{ dir string }

func buildCommand() (builtCommand, error) {
	dir, err := os.MkdirTemp("", "weirbench-")
	if err != nil {
		return builtCommand{}, err
	}
	c := builtCommand{dir}
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/weir/weir/cmd/weir").CombinedOutput(); err != nil {
		c.remove()
		return c, fmt.Errorf("build weir: %w: %s", err, out)
	}
	return c, nil
}

func (c builtCommand) remove() { _ = os.RemoveAll(c.dir) }

// A commandCost is what one whole command took, from its start to its exit.
type commandCost struct {
	elapsed, cpu time.Duration
	peakBytes    uint64
}

// run has start run a command line, and fails unless it prints the text wanted. The line may
// end in <FILE.
func (c builtCommand) run(start func(*exec.Cmd) error, line, wanted string) (cost commandCost, output string, err error) {
	// A child starts with its parent's peak memory as its own, so make that small.
	debug.FreeOSMemory()
	const resetPeak = "5"
	if err := os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0); err != nil {
		return cost, "", err
	}
	var out bytes.Buffer
	words, input, hasInput := strings.Cut(line, "<")
	cmd := exec.Command(filepath.Join(c.dir, "weir"), strings.Fields(words)...)
	if hasInput {
		text, err := os.ReadFile(filepath.Join(c.dir, input))
		if err != nil {
			return cost, "", err
		}
		cmd.Stdin = bytes.NewReader(text)
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, &out, &out
	started := time.Now()
	err = start(cmd)
	elapsed := time.Since(started)
	if err != nil || !strings.Contains(out.String(), wanted) {
		return cost, "", fmt.Errorf("weir %s: wanted %q, but it ended with %v and printed: %s", line, wanted, cmd.ProcessState, &out)
	}
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return commandCost{elapsed, cpu, uint64(usage.Maxrss) << 10}, out.String(), nil
}
