package main

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/loader"
)

func newBansCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bans DEV",
		Short: "List the bans, with their ends",
		Long:  `Bans prints a line for each ban that has not ended, in the form that weir ban - reads.`,
		Example: `  sudo weir bans eth0
  sudo weir bans eth0 | sudo weir ban eth1 -`,
		Args: cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print a JSON list, with an object for each ban")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withAttachment(args[0], direction(), func(a *loader.Attachment) error {
			bans, err := a.Bans()
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), bans)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			for _, b := range bans {
				fmt.Fprintln(out, b)
			}
			return out.Flush()
		})
	}
	return cmd
}
