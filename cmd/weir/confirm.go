package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/internal/text/shell"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func newConfirmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "confirm DEV",
		Short: "Keep a change that was made with --confirm",
		Long: `A change made with --confirm, by attach, set or ban, is undone when its time is up, even if your
connection has died. Confirm keeps it. It fails if no change waits, as when the time has run out.`,
		Example: `  sudo weir attach eth0 -f policy.yaml --confirm 60s
  sudo weir confirm eth0`,
		Args: cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dev, d := args[0], direction()
		if a, err := loader.Open(dev, d); err == nil {
			defer a.Close()
		} else if !errors.Is(err, loader.ErrNotAttached) {
			return err
		}
		kept, err := rollback.Confirm(dev, d)
		if err != nil {
			return err
		}
		if kept {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %v: confirmed\n", dev, d)
			return err
		}
		_, bansWait := rollback.PendingBans(dev, opposite(d))
		if _, waiting := rollback.Pending(dev, opposite(d)); waiting || bansWait {
			return fmt.Errorf("the change that waits on %s is on %v: %s", dev, opposite(d), wayToOpposite(d))
		}
		return fmt.Errorf("%s %v: no change waits: it was confirmed, undone when its time ran out, or replaced by a reload; `weir show` prints what runs now", dev, d)
	}
	return cmd
}

const rollbackCommand = "rollback"

func newRollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use: rollbackCommand, Short: "The process that --confirm leaves behind", Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return rollback.Watch() },
	}
}

// A safetyNet is --confirm. Without the flag it only ends the warning about an earlier rollback.
type safetyNet struct {
	wait      time.Duration
	watchdog  *rollback.Armed
	dev       string
	direction loader.Direction
}

func addConfirmFlag(cmd *cobra.Command) *safetyNet {
	s := new(safetyNet)
	addTimeFlag(cmd, &s.wait, "confirm", "undo the change after this `TIME`, unless weir confirm keeps it")
	return s
}

// addTimeFlag takes a time of a second or more, spelled as in a policy.
func addTimeFlag(cmd *cobra.Command, value *time.Duration, name, help string) {
	cmd.Flags().Func(name, help, func(text string) error {
		var carrier policer.Rule
		if carrier.Set("window", text) != nil || carrier.Window < time.Second {
			return errors.New("give a time of a second or more, like 60s, 10m or 1day")
		}
		*value = carrier.Window
		return nil
	})
}

// arm comes before the change, which may cut the operator off.
func (s *safetyNet) arm(dev string, d loader.Direction, previous *policer.Policy) (err error) {
	s.dev, s.direction = dev, d
	if s.wait != 0 {
		s.watchdog, err = rollback.Arm(dev, d, previous, s.wait, rollbackCommand)
	}
	return err
}

// settle takes the outcome of the change.
func (s *safetyNet) settle(failure error) {
	// A watchdog that is still trying has a warning that remains true.
	if _, waiting := rollback.Pending(s.dev, s.direction); failure == nil && (!waiting || s.watchdog != nil) {
		rollback.Forget(s.dev, s.direction)
	}
	switch {
	case s.watchdog == nil:
	case failure != nil:
		s.watchdog.Cancel()
	default:
		s.watchdog.Start()
	}
}

// printPending warns of a change that will be undone: after wait if this command made it.
func printPending(w io.Writer, dev string, d loader.Direction, wait time.Duration) {
	what := "this change"
	if wait == 0 {
		deadline, waiting := rollback.Pending(dev, d)
		if !waiting || deadline.IsZero() {
			return
		}
		what, wait = "every change from the last --confirm on", max(0, time.Until(deadline).Round(time.Second))
	}
	printUndoing(w, what, dev, d, wait)
}

// printPendingBans warns of bans that will be undone.
func printPendingBans(w io.Writer, dev string, d loader.Direction) {
	if deadline, waiting := rollback.PendingBans(dev, d); waiting && !deadline.IsZero() {
		printUndoing(w, "the last ban with --confirm", dev, d, max(0, time.Until(deadline).Round(time.Second)))
	}
}

func printUndoing(w io.Writer, what, dev string, d loader.Direction, wait time.Duration) {
	name, direction := shell.Word(dev), ""
	if d == loader.Egress {
		direction = " --egress"
	}
	command := "weir confirm " + name + direction
	// Linux allows a name that would pass for a flag.
	if strings.HasPrefix(dev, "-") {
		command = "weir confirm" + direction + " -- " + name
	}
	fmt.Fprintf(w, "%s will be undone in %v, unless you run: %s\n", what, wait, command)
}
