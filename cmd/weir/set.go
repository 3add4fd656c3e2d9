package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/cmd/weir/internal/edit"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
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
	flowNames := addFlowFlag(cmd, "change the override of this `FLOW`, not the rule")
	var lifetime time.Duration
	addTimeFlag(cmd, &lifetime, "for", "end the override after this `TIME`")
	before := cmd.Flags().String("before", "", "put the rule before this `RULE`")
	safety := addConfirmFlag(cmd)
	keys := addChangeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		values, err := keys.values()
		if err != nil {
			return err
		}
		flows, err := flowNames()
		if err != nil {
			return err
		}
		_, hasUntil := values["until"]
		switch moves := cmd.Flags().Changed("before"); {
		case lifetime != 0 && flows == nil:
			return usageErrorf("--for ends an override, so it needs --flow; to try out a change to a rule, use --confirm")
		case lifetime != 0 && hasUntil:
			return usageErrorf("--for and until both say when the override ends: give one")
		case moves && flows != nil:
			return usageErrorf("--before places a rule, and overrides have no order: leave it out with --flow")
		case moves && *before == "":
			return usageErrorf("--before is empty: name a rule, or leave it out")
		case len(values) == 0 && !moves && lifetime == 0:
			return usageErrorf("there is nothing to set: give keys, such as --rate 10mbit")
		}
		return changePolicy(cmd.OutOrStdout(), args[0], direction(), safety, func(p *policer.Policy) ([]string, error) {
			if flows == nil {
				return nil, edit.SetRule(p, notingParser(cmd), args[1], values, *before)
			}
			if lifetime != 0 {
				// Whole seconds read better in show; rounding up never cuts the time short.
				values["until"] = time.Now().Add(lifetime + time.Second - 1).Format(time.RFC3339)
			}
			return edit.SetOverrides(p, args[1], flows, values)
		})
	}
	return cmd
}

// changePolicy applies an edit to the running policy, and says what changed.
func changePolicy(w io.Writer, dev string, d loader.Direction, safety *safetyNet, apply func(*policer.Policy) (notes []string, err error)) error {
	return withAttachment(dev, d, func(a *loader.Attachment) error {
		var changes, notes, added []string
		err := a.Update(func(p *policer.Policy) (err error) {
			previous := p.Clone()
			if notes, err = apply(p); err != nil {
				return err
			}
			if err := p.Validate(); err != nil {
				return err
			}
			changes = describe.Changes(previous, p)
			for _, r := range p.Rules {
				if _, err := edit.Find(previous, r.Name); err != nil {
					added = append(added, describe.Rule(r))
				}
			}
			return safety.arm(dev, d, previous)
		})
		if safety.settle(err); err != nil {
			return err
		}
		if len(changes) == 0 {
			changes = []string{"no change"}
		}
		printLines(w, fmt.Sprintf("%s %v: ", dev, d), changes)
		fmt.Fprint(w, strings.Join(added, ""))
		printLines(w, "note: ", append(notes, a.Notes()...))
		printPending(w, dev, d, safety.wait)
		return nil
	})
}
