package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/describe"
	"github.com/weir/weir/cmd/weir/internal/edit"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// changePolicy takes the steps on the running policy, all or none, and says what changed.
func changePolicy(cmd *cobra.Command, dev string, d loader.Direction, safety *safetyNet, steps []numberedStep) error {
	return withAttachment(dev, d, func(a *loader.Attachment) error {
		var changes, notes, added []string
		change := func(p *policer.Policy) (err error) {
			previous := p.Clone()
			if notes, err = takeSteps(p, notingParser(cmd), steps, false); err != nil {
				return err
			}
			if err := p.Validate(); err != nil {
				return blameLine(previous, steps, err)
			}
			changes = describe.Changes(previous, p)
			for _, r := range p.Rules {
				if _, err := edit.Find(previous, r.Name); err != nil {
					added = append(added, describe.Rule(r))
				}
			}
			return safety.arm(dev, d, previous)
		}
		var err error
		// A rollback needs the whole policy to go back to.
		if safety.wait != 0 || slices.ContainsFunc(steps, func(s numberedStep) bool { return s.ChangesRule() }) {
			err = a.Update(change)
		} else {
			err = a.UpdateOverrides(flowsByRule(steps), change)
		}
		if safety.settle(err); err != nil {
			return err
		}
		if len(changes) == 0 {
			changes = []string{"no change"}
		}
		w := cmd.OutOrStdout()
		printLines(w, fmt.Sprintf("%s %v: ", dev, d), changes)
		fmt.Fprint(w, strings.Join(added, ""))
		printLines(w, "note: ", append(notes, a.Notes()...))
		printPending(w, dev, d, safety.wait)
		return nil
	})
}

func flowsByRule(steps []numberedStep) map[string][]string {
	flows := map[string][]string{}
	for i := range steps {
		flows[steps[i].Rule] = append(flows[steps[i].Rule], steps[i].Names()...)
	}
	return flows
}

func takeSteps(p *policer.Policy, parser policer.Parser, steps []numberedStep, checkEach bool) (notes []string, err error) {
	editor := edit.NewEditor(p, parser)
	for i := range steps {
		more, err := editor.Take(&steps[i].Step, checkEach)
		if err != nil {
			return nil, steps[i].blame(err)
		}
		notes = append(notes, more...)
	}
	editor.Finish()
	return notes, nil
}

// blameLine finds the line that made a batch's result invalid, if one did so by itself. Checking
// each line is slow, so it waits until there is a fault.
func blameLine(previous *policer.Policy, steps []numberedStep, fault error) error {
	if len(steps) > 0 && steps[0].line != 0 {
		if _, err := takeSteps(previous.Clone(), policer.Parser{}, steps, true); err != nil {
			return err
		}
	}
	return fault
}
