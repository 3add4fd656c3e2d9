package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check (-f POLICY | RULE FLAGS)",
		Short: "Explain a policy and its memory, without root",
		Long: `Check reads a policy and the files that it names, and says what each rule does with its
defaults filled in. It exits with status 2 if the policy is wrong, and touches no interface.`,
		Example: `  weir check -f policy.yaml
  weir check --proto udp --dport 53 --per src --rate 100pps`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageErrorf("unexpected argument %q: name a policy file with -f, and give a switch its value like --syn=false", args[0])
			}
			return nil
		},
	}
	flags := addPolicyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := flags.load()
		if err != nil {
			return err
		}
		var text strings.Builder
		text.WriteString(describe.Policy(p))
		text.WriteString("\n" + tableMemory(p))
		for _, hint := range describe.Hints(p, time.Now()) {
			fmt.Fprintln(&text, "hint:", hint)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text.String())
		return err
	}
	return cmd
}

// tableMemory says what the flow tables take, which is fixed when the policy is attached.
func tableMemory(p *policer.Policy) string {
	var total uint64
	var shares []string
	for _, r := range p.Rules {
		if r.Rate != (policer.Rate{}) {
			bytes := compile.TableBytes(r)
			total += bytes
			shares = append(shares, fmt.Sprintf("  %s: %s\n", r.Name, figures.Bytes(bytes)))
		}
	}
	if len(shares) == 1 {
		shares = nil
	}
	return fmt.Sprintf("Flow tables take %s for each interface and direction.\n%s", figures.Bytes(total), strings.Join(shares, ""))
}
