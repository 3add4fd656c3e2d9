package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/edit"
)

func newSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set DEV RULE [--flow FLOW] RULE FLAGS",
		Short: "Change or add a rule, or one flow's override, while it runs",
		Long: `Set changes the keys given and keeps the rest, in one step that keeps flows and counters. A rule
that does not exist is added: last or, if it is exempt, first. With --flow the keys go to that
flow's override, and with --for as well to one that lies over it for a time.`,
		Example: `  sudo weir set eth0 game --rate 200pps
  sudo weir set eth0 game --flow 203.0.113.9 --block --for 10m
  sudo weir set eth0 office --src 192.0.2.0/24 --exempt`,
		Args: cobra.ExactArgs(2),
	}
	direction := addEgressFlag(cmd)
	safety := addConfirmFlag(cmd)
	flags := addSetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		step, err := flags.step(args[1])
		if err != nil {
			return err
		}
		return changePolicy(cmd, args[0], direction(), safety, []numberedStep{{Step: step}})
	}
	return cmd
}

// stepFlags are those of set or unset that a line of a batch has too.
type stepFlags struct {
	cmd       *cobra.Command
	flowNames func() ([]string, error)
	// keys is nil for unset.
	keys     *ruleFlags
	lifetime time.Duration
	before   string
}

func addSetFlags(cmd *cobra.Command) *stepFlags {
	f := &stepFlags{cmd: cmd, flowNames: addFlowFlag(cmd, "change the override of this `FLOW`, not the rule")}
	addTimeFlag(cmd, &f.lifetime, "for", "end the override after this `TIME`")
	cmd.Flags().StringVar(&f.before, "before", "", "put the rule before this `RULE`")
	f.keys = addChangeFlags(cmd)
	return f
}

// reset makes the flags ready for another line.
func (f *stepFlags) reset() {
	if f.keys == nil {
		return
	}
	f.lifetime, f.before, f.keys.cleared, f.cmd.Flag("before").Changed = 0, "", nil, false
	for _, flag := range f.keys.flags {
		flag.texts = nil
	}
}

func (f *stepFlags) step(rule string) (step edit.Step, err error) {
	step = edit.Step{Rule: rule, Unset: f.keys == nil, Before: f.before}
	if step.Flows, err = f.flowNames(); err != nil || step.Unset {
		return step, err
	}
	if step.Values, err = f.keys.values(); err != nil {
		return step, err
	}
	_, hasUntil := step.Values["until"]
	switch moves := f.cmd.Flags().Changed("before"); {
	case f.lifetime != 0 && step.Flows == nil:
		return step, usageErrorf("--for ends an override, so it needs --flow; to try out a change to a rule, use --confirm")
	case f.lifetime != 0 && hasUntil:
		return step, usageErrorf("--for and until both say when the override ends: give one")
	case moves && step.Flows != nil:
		return step, usageErrorf("--before places a rule, and overrides have no order: leave it out with --flow")
	case moves && f.before == "":
		return step, usageErrorf("--before is empty: name a rule, or leave it out")
	case len(step.Values) == 0 && !moves && f.lifetime == 0:
		return step, usageErrorf("there is nothing to set: give keys, such as --rate 10mbit")
	}
	step.Lifetime = f.lifetime
	return step, nil
}
