//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
)

// realPolicies are policies as operators write them, each also in the terms of nftables.
var realPolicies = []struct {
	name       string
	inWeir     policyMaker
	inNftables func(workload) ruleset
}{
	{"edge", inYAML(edgeRules), edgeInNftables},
	{"subscribers", subscriberPolicy, subscribersInNftables},
}

const plainPolicy = "plain"

// policyWorkloads are over the rate, and conforming.
func (b *bench) policyWorkloads() []workload {
	sources := size(b, 1<<16, 1<<10)
	return []workload{fromSources(sources, overRate), fromSources(sources, conformingAtXDP)}
}

func measurePolicies(b *bench) error {
	entries := []entry{peerAtXDP(prefetched, "xdp_prefetched"), peerAtXDP(textbook, "xdp_textbook"), releasedAtXDP, weirAtXDP(plainPolicy, perSource)}
	for _, p := range realPolicies {
		entries = append(entries, policyAtXDP(p.name, p.inWeir))
	}
	for _, skewed := range []bool{false, true} {
		headings, cells := []string{"contender"}, map[string][]string{}
		for _, w := range b.policyWorkloads() {
			w.skewed = skewed
			costs, err := compete(w, b.xdpSchedule(), entries...)
			if err != nil {
				return err
			}
			headings = append(headings, w.name, "times plain")
			for name, cost := range costs {
				cells[name] = append(cells[name], fixed(cost.median(), 0), fixed(cost.times(costs[plainPolicy]), 2))
			}
			if !skewed {
				b.policyTargets(w, costs)
			}
		}
		table := figures.NewTable(1, headings...)
		for _, e := range entries {
			table.Add(append([]string{e.name}, cells[e.name]...)...)
		}
		sources := b.policyWorkloads()[0]
		sources.skewed = skewed
		b.show("Policies at XDP, "+sources.senders()+": ns a packet", table)
	}
	return nil
}

func (b *bench) policyTargets(w workload, costs map[string]samples) {
	base := costs[plainPolicy]
	for _, p := range realPolicies {
		what, ratio := fmt.Sprintf("%s, %s: cost against plain", p.name, w.name), costs[p.name].times(base)
		b.atMost(what, ratio, 2)
		b.atMost(what+anAim, ratio, 1.5)
	}
	what := fmt.Sprintf("%s, %s: ", plainPolicy, w.name)
	b.atMost(what+"cost against the released program", base.times(costs[released]), 1.03)
	b.plainTargets(what, costs[textbook].times(base), base.times(costs[prefetched]))
}

func measurePoliciesAtTC(b *bench) error {
	var policers []hookedPolicer
	for _, p := range realPolicies {
		policers = append(policers,
			hookedPolicer{p.name + " in " + nftables, nftHook, installNftables(p.inNftables)},
			hookedPolicer{p.name, tcHook, installWeir(p.inWeir)})
	}
	for _, w := range b.policyWorkloads() {
		costs, err := addedCosts(w, b.tcSchedule(), policers)
		if err != nil {
			return err
		}
		table := figures.NewTable(1, "policy", nftables, weir, "nftables/weir")
		for _, p := range realPolicies {
			// An added cost can be near zero in one round, so this is a ratio of medians.
			theirs, ours := costs[p.name+" in "+nftables].median(), costs[p.name].median()
			table.Add(p.name, fixed(theirs, 0), fixed(ours, 0), fixed(theirs/ours, 2))
			what := fmt.Sprintf("%s at TC, %s: speed against %s", p.name, w.name, nftables)
			b.atLeast(what, theirs/ours, 2)
			b.atLeast(what+anAim, theirs/ours, 3)
		}
		b.show(fmt.Sprintf("Policies over veth, %s: ns a packet above a plain drop at the same hook", w), table)
	}
	return nil
}
