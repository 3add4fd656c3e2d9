package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

var errDryRun = errors.New("dry run")

func newAttachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach DEV (-f POLICY | RULE FLAGS)",
		Short: "Police an interface, or replace its policy",
		Long: `Attach puts a policy on an interface and returns. Policing goes on with no process running.
On an interface that has one it replaces the policy, earlier set changes included, in one step:
rules keep their flows and counters, and if anything fails the old policy stays.`,
		Example: `  sudo weir attach eth0 --per src --rate 10mbit
  sudo weir attach eth0 -f policy.yaml --dry-run
  sudo weir attach eth0 -f policy.yaml --confirm 60s`,
		Args: cobra.ExactArgs(1),
	}
	options := addHookFlags(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "print what would change, and change nothing")
	safety := addConfirmFlag(cmd)
	flags := addPolicyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := flags.load()
		if err != nil {
			return err
		}
		dev, o, out := args[0], options(), cmd.OutOrStdout()
		o.OnWait = announceWait(dev, o.Direction)
		var plan loader.Plan
		o.Approve = func(proposed loader.Plan) error {
			switch plan = proposed; {
			case !flags.fromFile() && hasNamedRules(plan.Previous):
				return usageErrorf("flags alone would replace the named rules there: change one with `weir set`, give a whole policy with -f, or detach first")
			case *dryRun:
				return errDryRun
			case safety.wait != 0 && plan.Attached && plan.Previous == nil:
				return errors.New("--confirm could not go back, because a later release stored the running policy: leave it out")
			}
			return safety.arm(dev, o.Direction, plan.Previous)
		}
		a, err := loader.Attach(dev, p, o)
		safety.settle(err)
		if errors.Is(err, errDryRun) {
			printPlan(out, dev, o.Direction, plan, p, true)
			return nil
		}
		if err != nil {
			return err
		}
		defer a.Close()
		plan.Notes = a.Notes()
		printPlan(out, dev, o.Direction, plan, p, false)
		printPending(out, dev, o.Direction, safety.wait)
		return nil
	}
	return cmd
}

func hasNamedRules(p *policer.Policy) bool {
	return p != nil && slices.ContainsFunc(p.Rules, func(r policer.Rule) bool { return r.Name != flagRuleName })
}

// printPlan says what was done, or would be. written is the policy with its ended overrides.
func printPlan(w io.Writer, dev string, d loader.Direction, plan loader.Plan, written *policer.Policy, dryRun bool) {
	var changes []string
	if plan.Previous != nil {
		changes = describe.Changes(plan.Previous, plan.Policy)
	}
	did, would := "attached", "would attach"
	switch {
	case plan.Previous != nil && len(changes) == 0:
		did, would = "no change to the policy", "no change to the policy"
	case plan.Attached:
		did, would = "replaced the policy", "would replace the policy"
	}
	if dryRun {
		did = would
	}
	fmt.Fprintf(w, "%s %v: %s at %s\n", dev, d, did, strings.ToUpper(plan.Hook.String()))
	printLines(w, "  ", changes)
	fmt.Fprint(w, describe.Policy(plan.Policy))
	printLines(w, "note: ", plan.Notes)
	printLines(w, "hint: ", describe.Hints(written, time.Now()))
}
