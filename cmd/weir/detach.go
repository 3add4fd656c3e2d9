package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
)

func newDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach DEV [--ingress | --egress]",
		Short: "Stop policing an interface",
		Long: `Detach removes weir's programs, with their flows and counters, from both directions unless one
is named. Other tools' programs stay. It succeeds when there is nothing to remove.`,
		Example: "  sudo weir detach eth0",
		Args:    cobra.ExactArgs(1),
	}
	directions := addDirectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		found := false
		for _, d := range directions() {
			err := detach(cmd.OutOrStdout(), args[0], d)
			if err != nil && !errors.Is(err, loader.ErrNotAttached) {
				return err
			}
			found = found || err == nil
		}
		if !found {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: nothing to detach\n", args[0])
		}
		return nil
	}
	return cmd
}

func detach(w io.Writer, dev string, d loader.Direction) error {
	a, err := loader.Open(dev, d)
	if err != nil {
		return err
	}
	defer a.Close()
	a.OnWait(announceWait(dev, d))
	if err := a.Detach(); err != nil {
		return err
	}
	fmt.Fprintf(w, "%s %v: detached\n", dev, d)
	rollback.Forget(dev, d)
	// A watchdog that still waited would undo the next attach instead.
	_, err = rollback.Confirm(dev, d)
	return err
}
