package rollback

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// An order is what the watchdog reads from its standard input. The end of that input says that
// the change is over, or that its process has died, and starts the clock.
type order struct {
	Index     int
	Direction uint8
	Wait      time.Duration
	// Previous is the stored form of the policy to go back to. Empty means to detach.
	Previous []byte
}

// An Armed is a watchdog that waits for a change to be made.
type Armed struct {
	ticket ticket
	input  io.Closer
}

// Arm starts a watchdog that will put previous back, or detach if that is nil. Call it as the
// interface's only writer, before the change. This program must call Watch when it is run
// with watchArgs.
func Arm(dev string, d loader.Direction, previous *policer.Policy, wait time.Duration, watchArgs ...string) (*Armed, error) {
	index, t, err := lookUp(dev, d)
	if err != nil {
		return nil, err
	}
	o := order{Index: index, Direction: uint8(d), Wait: wait}
	if previous != nil {
		if o.Previous, err = previous.MarshalBinary(); err != nil {
			return nil, err
		}
	}
	file, err := t.issue()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	input, err := startWatchdog(o, file, watchArgs)
	if err != nil {
		t.take()
		return nil, fmt.Errorf("start the process that would undo the change: %w", err)
	}
	return &Armed{t, input}, nil
}

// Start starts the clock, once the change is made.
func (a *Armed) Start() { _ = a.input.Close() }

// Cancel calls the watchdog off, for a change that failed.
func (a *Armed) Cancel() {
	a.ticket.take()
	_ = a.input.Close()
}

// startWatchdog returns once the watchdog has its order and has said so.
func startWatchdog(o order, ticket *os.File, args []string) (io.Closer, error) {
	// This path is the running program even after an upgrade has replaced its file.
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0], cmd.Dir, cmd.ExtraFiles = os.Args[0], "/", []*os.File{ticket}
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
	if err = gob.NewEncoder(input).Encode(o); err == nil {
		_, err = io.ReadFull(ready, make([]byte, 1))
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return input, nil
}
