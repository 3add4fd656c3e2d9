package main

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/edit"
	"github.com/weir/weir/policer"
)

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
	flowNames := addFlowFlag(cmd, "remove the override of this `FLOW`, not the rule")
	safety := addConfirmFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		flows, err := flowNames()
		if err != nil {
			return err
		}
		return changePolicy(cmd.OutOrStdout(), args[0], direction(), safety, func(p *policer.Policy) ([]string, error) {
			if flows == nil {
				return nil, edit.UnsetRule(p, args[1])
			}
			return edit.UnsetOverrides(p, args[1], flows)
		})
	}
	return cmd
}
