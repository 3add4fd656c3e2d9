//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/text/figures"
)

const (
	nftables  = "nftables"
	hashlimit = "hashlimit"
)

// A hookedPolicer is a policer, and the hook whose own cost is taken from its cost.
type hookedPolicer struct {
	name    string
	hook    hook
	install installer
}

var tcPolicers = []hookedPolicer{
	{oneLine, tcHook, installPeer("tc_one_line")},
	{textbook, tcHook, installPeer("tc_textbook")},
	{hashlimit, iptablesHook, installHashlimit},
	{nftables, nftHook, installNftables(plainInNftables)},
	{weir, tcHook, installWeir(inYAML(perSource))},
}

func (b *bench) tcSchedule() schedule { return size(b, schedule{61, 1 << 14}, schedule{3, 1 << 10}) }

func measureTC(b *bench) error {
	for _, a := range []allowance{overRate, conformingAtTC} {
		table := figures.NewTable(0, "sources", "plain drop", oneLine, textbook, hashlimit, nftables, weir, "hashlimit/weir", "nftables/weir")
		for _, sources := range b.targetSources() {
			w := fromSources(sources, a)
			costs, err := addedCosts(w, b.tcSchedule(), tcPolicers)
			if err != nil {
				return err
			}
			// An added cost can be near zero in one round, so these are ratios of medians.
			overHashlimit, overNftables := costs[hashlimit].median()/costs[weir].median(), costs[nftables].median()/costs[weir].median()
			cells := row(sources, costs, tcHook.name, oneLine, textbook, hashlimit, nftables, weir)
			table.Add(append(cells, fixed(overHashlimit, 2), fixed(overNftables, 2))...)
			what := fmt.Sprintf("TC, %s: speed against ", w)
			if sources == 1 {
				b.atLeast(what+nftables, overNftables, 1.5)
				b.atLeast(what+hashlimit, overHashlimit, 0.9)
			} else {
				b.atLeast(what+nftables, overNftables, 2)
				b.atLeast(what+hashlimit, overHashlimit, 1.5)
			}
		}
		b.show("Packets over veth, "+a.name+": ns a packet above a plain drop at the same hook", table)
	}
	return nil
}

// addedCosts returns each policer's cost above its hook's, and each hook's own.
func addedCosts(w workload, s schedule, policers []hookedPolicer) (map[string]samples, error) {
	var entries []entry
	for _, p := range policers {
		if !slices.ContainsFunc(entries, func(e entry) bool { return e.name == p.hook.name }) {
			entries = append(entries, p.hook.with(p.hook.name, nil))
		}
		entries = append(entries, p.hook.with(p.name, p.install))
	}
	costs, err := compete(w, s, entries...)
	if err != nil {
		return nil, err
	}
	for _, p := range policers {
		costs[p.name] = costs[p.name].above(costs[p.hook.name])
	}
	return costs, nil
}
