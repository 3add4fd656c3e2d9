package main

import "github.com/spf13/cobra"

func newUnsetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unset DEV RULE [--flow FLOW]",
		Short: "Remove a rule, or one flow's override",
		Long: `Unset removes a rule from the running policy or, with --flow, that flow's override. Where a timed
override lies over a lasting one, it removes the timed one, and the lasting one holds again.`,
		Example: `  sudo weir unset eth0 game --flow 203.0.113.9
  sudo weir unset eth0 office`,
		Args: cobra.ExactArgs(2),
	}
	direction := addEgressFlag(cmd)
	flags := addUnsetFlags(cmd)
	safety := addConfirmFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		step, err := flags.step(args[1])
		if err != nil {
			return err
		}
		return changePolicy(cmd, args[0], direction(), safety, []numberedStep{{Step: step}})
	}
	return cmd
}

func addUnsetFlags(cmd *cobra.Command) *stepFlags {
	return &stepFlags{cmd: cmd, flowNames: addFlowFlag(cmd, "remove the override of this `FLOW`, not the rule")}
}
