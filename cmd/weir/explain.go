package main

import (
	"encoding/json"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/loader"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain DEV ADDRESS",
		Short: "Say what an address is getting, and why",
		Long: `Explain lists any ban of an address and, for each rule with a flow of it, its override, group and
pools, the rate that it gets now, what is left of its allowance, and how much was refused by its own
rate or by a full pool.`,
		Example: `  sudo weir explain eth0 203.0.113.9
  sudo weir explain eth0 203.0.113.9 --json`,
		Args: cobra.ExactArgs(2),
	}
	direction := addEgressFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		address, err := netip.ParseAddr(strings.TrimSpace(args[1]))
		if err != nil {
			return usageErrorf("%q is not an address: give one, like 192.0.2.7 or 2001:db8::7", args[1])
		}
		return withAttachment(args[0], direction(), func(a *loader.Attachment) error {
			explanation, err := a.Explain(address)
			if err != nil {
				return err
			}
			if *asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(explanation)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), describe.Explanation(explanation))
			return err
		})
	}
	return cmd
}
