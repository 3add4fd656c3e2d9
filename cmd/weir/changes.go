package main

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func newChangesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "changes DEV",
		Short: "List the live changes to the policy",
		Long: `Changes lists what set, unset and batch have done to the policy and still holds, as lines that weir
batch reads. Of each change there remains what no later one has replaced. weir bans lists the bans.`,
		Example: `  sudo weir changes eth0
  sudo weir changes eth0 --owner billing --json`,
		Args: cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	owner := addOwnerFlag(cmd, "list only the changes of the owner with this `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON list, with an object for each change")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withAttachment(args[0], direction(), func(a *loader.Attachment) error {
			changes, err := a.Changes()
			if err != nil {
				return err
			}
			changes = slices.DeleteFunc(changes, func(c policer.Change) bool {
				return *owner != "" && cmp.Or(c.Owner, policer.DefaultOwner) != *owner
			})
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), changes)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			for _, c := range changes {
				fmt.Fprintln(out, c)
			}
			return out.Flush()
		})
	}
	return cmd
}

func newRevertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revert DEV",
		Short: "End the live changes to the policy",
		Long: `Revert ends every owner's live changes, so that the policy runs as it was attached or as its file has
it, and lists them. Bans stay. With --owner it ends only that owner's changes, and that owner's bans too.`,
		Example: `  sudo weir revert eth0
  sudo weir revert eth0 --owner fail2ban-sshd`,
		Args: cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	owner := addOwnerFlag(cmd, "end only the changes of the owner with this `NAME`, and its bans")
	whenAttached := addWaitFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return whenAttached(args[0], direction(), func(a *loader.Attachment) error {
			plan, err := a.Revert(cmd.Context(), *owner)
			if err != nil {
				return err
			}
			var unbanned []string
			if first := slices.IndexFunc(plan.Ended, func(c policer.Change) bool { return c.IsBan() }); first >= 0 {
				unbanned = []string{fmt.Sprintf("ended %s of %s", figures.Counted(uint64(len(plan.Ended)-first), "ban"), *owner)}
				plan.Ended = plan.Ended[:first]
			}
			printPlan(cmd.OutOrStdout(), fmt.Sprintf("%s %v: ", args[0], direction()), plan, unbanned)
			return nil
		})
	}
	return cmd
}
