package rollback

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/loader"
)

// maxStartTime bounds the wait for a new watchdog, during which the interface is locked.
const maxStartTime = 15 * time.Second

// Start starts a watchdog for a change that is about to be made, and returns once it runs. Close the
// result when the change has been made or has failed. This program must call Watch when it is run
// with the command and Watch's arguments.
func Start(dev string, d loader.Direction, command string) (io.Closer, error) {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return nil, fmt.Errorf("look up interface %q: %w", dev, err)
	}
	input, err := start(command, strconv.Itoa(link.Attrs().Index), d.String())
	if err != nil {
		return nil, fmt.Errorf("start the process that would undo the change: %w", err)
	}
	return input, nil
}

func start(args ...string) (io.Closer, error) {
	// This path is the running program even after an upgrade has replaced its file.
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0], cmd.Dir = os.Args[0], "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	tooLate := time.AfterFunc(maxStartTime, func() { _ = cmd.Process.Kill() })
	_, err = io.ReadFull(ready, make([]byte, 1))
	if !tooLate.Stop() {
		err = fmt.Errorf("pid %d did not answer within %v", cmd.Process.Pid, maxStartTime)
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return input, nil
}
