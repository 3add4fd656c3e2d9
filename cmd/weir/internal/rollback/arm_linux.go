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

// maxStartTime bounds the wait for a new watchdog, during which the interface is locked.
const maxStartTime = 15 * time.Second

// An order is what the watchdog reads from its standard input. The end of that input says that
// the change is over, or that its process has died, and starts the clock.
type order struct {
	Index     int
	Direction uint8
	Wait      time.Duration
	// Previous is the stored form of the policy to go back to. Empty means to detach.
	Previous []byte
	// ForBans says to undo Bans, and to leave the policy alone.
	ForBans bool
	Bans    []banChange
}

// An Armed is a watchdog that waits for a change to be made.
type Armed struct {
	ticket *Ticket
	input  io.Closer
}

// Arm starts a watchdog that will put previous back, or detach if that is nil. Call it as the
// interface's only writer, before the change. This program must call Watch when it is run
// with watchArgs.
func Arm(dev string, d loader.Direction, previous *policer.Policy, wait time.Duration, watchArgs ...string) (*Armed, error) {
	index, subject, err := lookUp(dev, d)
	if err != nil {
		return nil, err
	}
	o := order{Index: index, Direction: uint8(d), Wait: wait}
	if previous != nil {
		if o.Previous, err = previous.MarshalBinary(); err != nil {
			return nil, err
		}
	}
	return subject.arm(o, watchArgs)
}

func (s Subject) arm(o order, watchArgs []string) (*Armed, error) {
	ticket, err := s.issue()
	if err != nil {
		return nil, err
	}
	input, err := startWatchdog(o, ticket.file, watchArgs)
	if err != nil {
		ticket.CallOff()
		ticket.Close()
		return nil, fmt.Errorf("start the process that would undo the change: %w", err)
	}
	return &Armed{ticket, input}, nil
}

// Start starts the clock, once the change is made.
func (a *Armed) Start() {
	a.ticket.Close()
	_ = a.input.Close()
}

// Cancel calls the watchdog off, for a change that failed.
func (a *Armed) Cancel() {
	a.ticket.CallOff()
	a.Start() // The watchdog finds its ticket gone, and ends.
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
	tooLate := time.AfterFunc(maxStartTime, func() { _ = cmd.Process.Kill() })
	if err = gob.NewEncoder(input).Encode(o); err == nil {
		_, err = io.ReadFull(ready, make([]byte, 1))
	}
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
