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

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/testnet"
)

// A commandHost runs the weir command as an operator would, in a namespace of its own.
type commandHost struct {
	*testnet.Pair
	// dir holds the program and its input files.
	dir string
}

// A commandCost is what one whole command took, from its start to its exit.
type commandCost struct {
	elapsed, cpu time.Duration
	peakBytes    uint64
}

func (r *race) newCommandHost() (*commandHost, error) {
	dir, err := os.MkdirTemp("", "weirbench-")
	if err != nil {
		return nil, err
	}
	r.atEnd(func() { _ = os.RemoveAll(dir) })
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/weir/weir/cmd/weir").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build weir: %w: %s", err, out)
	}
	pair, err := r.newLink()
	return &commandHost{pair, dir}, err
}

// weir runs a command line, and fails unless it prints the text wanted.
func (h *commandHost) weir(line, wanted string) (cost commandCost, output string, err error) {
	// A child starts with its parent's peak memory as its own, so make that small.
	debug.FreeOSMemory()
	const resetPeak = "5"
	if err := os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0); err != nil {
		return cost, "", err
	}
	var out bytes.Buffer
	cmd := exec.Command(filepath.Join(h.dir, "weir"), strings.Fields(line)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, &out, &out
	start := time.Now()
	err = h.Host.Run(cmd)
	elapsed := time.Since(start)
	if err != nil || !strings.Contains(out.String(), wanted) {
		return cost, "", fmt.Errorf("weir %s: wanted %q, but it ended with %v and printed: %s", line, wanted, cmd.ProcessState, &out)
	}
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return commandCost{elapsed, cpu, uint64(usage.Maxrss) << 10}, out.String(), nil
}

// attach starts from a bare interface.
func (h *commandHost) attach(flags, wanted string) (commandCost, error) {
	if _, _, err := h.weir("detach eth0", "detach"); err != nil {
		return commandCost{}, err
	}
	cost, _, err := h.weir("attach eth0 "+flags, wanted)
	return cost, err
}

// kernelBytes returns what the kernel accounts for all maps of the program at XDP.
func (h *commandHost) kernelBytes() (total uint64, err error) {
	link, err := h.Host.Netlink.LinkByName(testnet.Device)
	if err != nil {
		return 0, err
	}
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
	if err != nil {
		return 0, err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		n, err := mapBytes(id)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func mapBytes(id ebpf.MapID) (uint64, error) {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return 0, err
	}
	defer m.Close()
	info, err := m.Info()
	if err != nil {
		return 0, err
	}
	if n, known := info.Memlock(); known {
		return n, nil
	}
	return 0, fmt.Errorf("the kernel gives no size for map %s", info.Name)
}
