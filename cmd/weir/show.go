package main

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/loader"
)

func newShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show DEV",
		Short: "Print the running policy, as a file that attach accepts",
		Long: `Show prints the policy that runs on an interface, with every set change and the content of the
files that it named. Overrides whose time is up are left out.`,
		Example: "  sudo weir show eth0 > policy.yaml",
		Args:    cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withAttachment(args[0], direction(), func(a *loader.Attachment) error {
			p, err := a.Policy()
			if err != nil {
				return err
			}
			text, err := p.MarshalText()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		})
	}
	return cmd
}
