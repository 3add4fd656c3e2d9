package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/policer"
)

// replaySelection is the flags that say which of a capture's packets are judged.
type replaySelection struct {
	src, dst, interfaces []string
	direction            string
	mirrored             bool
}

func (s *replaySelection) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&s.src, "only-src", nil, "replay only packets from these `PREFIX...`, or @FILE")
	flags.StringArrayVar(&s.dst, "only-dst", nil, "replay only packets to these `PREFIX...`, or @FILE")
	flags.StringArrayVar(&s.interfaces, "only-interface", nil, "replay only packets captured on these `INTERFACE...`, by the capture's names or indexes")
	flags.StringVar(&s.direction, "only-direction", "", "replay only packets captured in this `DIRECTION`: in or out")
	flags.BoolVar(&s.mirrored, "mirrored", false, "replay the packets inside an ERSPAN or TZSP mirror, and no others")
}

func (s *replaySelection) parse(cmd *cobra.Command) (only trial.Selection, err error) {
	if s.interfaces != nil {
		for name := range strings.SplitSeq(strings.Join(s.interfaces, ","), ",") {
			only.Interfaces = append(only.Interfaces, strings.TrimSpace(name))
		}
		if slices.Contains(only.Interfaces, "") {
			return only, usageErrorf("--only-interface has an empty item: give a name or an index, or leave it out")
		}
	}
	if cmd.Flags().Changed("only-direction") {
		switch strings.ToLower(s.direction) {
		case "in", "ingress":
			only.Direction = capture.DirectionIn
		case "out", "egress":
			only.Direction = capture.DirectionOut
		default:
			return only, usageErrorf("--only-direction %q is unknown: give in or out", s.direction)
		}
	}
	if s.src == nil && s.dst == nil {
		return only, nil
	}
	rule := policer.Rule{Name: "selection", Exempt: true}
	for i, lists := range [][]string{s.src, s.dst} {
		key := []string{"src", "dst"}[i]
		if err := notingParser(cmd).Change(&rule, map[string]string{key: strings.Join(lists, ",")}); err != nil {
			return only, fmt.Errorf("--only-%w", err) // It starts with the key.
		}
		if lists != nil && rule.Get(key) == "" {
			return only, usageErrorf("--only-%s is empty: give an address or a prefix, or leave it out", key)
		}
	}
	only.SetAddresses(rule.Match)
	return only, nil
}
