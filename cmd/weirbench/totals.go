//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// ampleTotal is never near full, and has the default burst.
const ampleTotal = "1000000000/second"

var underOneTotal = weirAtXDP("one total", func(w workload) string {
	return "{name: sources, " + w.bucketRule("src") + ", total: " + ampleTotal + "}"
})

func measureTotals(b *bench) error {
	const subscribers, inPools = "subscribers", "subscribers in pools"
	entries := []entry{weirAtXDP(plainPolicy, perSource), underOneTotal, policyAtXDP(subscribers, subscriberPolicy), policyAtXDP(inPools, pooledPolicy)}
	w := fromSources(size(b, 1<<16, 1<<10), conformingAtXDP)
	costs, err := compete(w, b.xdpSchedule(), entries...)
	if err != nil {
		return err
	}
	table := figures.NewTable(1, "policy", "ns a packet", "times plain")
	for _, e := range entries {
		table.Add(e.name, fixed(costs[e.name].median(), 0), fixed(costs[e.name].times(costs[plainPolicy]), 2))
	}
	b.show("Totals at XDP, "+w.String(), table)
	what, ratio := "subscribers in three levels of pools: cost against plain", costs[inPools].times(costs[plainPolicy])
	b.atMost(what, ratio, 2)
	b.atMost(what+anAim, ratio, 1.6)

	if len(allowedCores) < 2 {
		b.say("Scaling was not measured: it needs two cores.")
		return nil
	}
	// A few flows stay in the cache, and so ask most of the total.
	for _, w := range []workload{w, fromSources(1<<8, conformingAtXDP)} {
		costs, err := compete(w.onQueues(), size(b, schedule{31, 1 << 21}, schedule{1, 1 << 12}), onCores(1, underOneTotal), onCores(2, underOneTotal))
		if err != nil {
			return err
		}
		one, two := costs["1"], costs["2"]
		b.say("Through a single total, from %s, one core passes %.1f million packets a second, and two %.1f.",
			w.senders(), 1000/one.median(), 1000/two.median())
		b.atLeast("a single total, "+w.senders()+": two cores against one", one.times(two), 1.7)
	}
	return nil
}

// pooledPolicy puts the subscribers into 256 sectors, on 64 towers in 8 regions, under one total.
func pooledPolicy(w workload) (*policer.Policy, error) {
	policy, err := subscriberPolicy(w)
	if err != nil {
		return nil, err
	}
	// The total takes the place of the rule for the link.
	policy.Rules = policy.Rules[:1]
	rule := &policy.Rules[0]
	if rule.Total, err = policer.ParseRate(ampleTotal); err != nil {
		return nil, err
	}
	level := []string{""}
	for _, pools := range []int{8, 64, 256} {
		above := level
		level = nil
		for i := range pools {
			level = append(level, fmt.Sprint("pool", len(rule.Pools)))
			rule.Pools = append(rule.Pools, policer.Pool{Name: level[i], Total: rule.Total, Pool: above[i%len(above)]})
		}
	}
	for i := range rule.Overrides {
		rule.Overrides[i].Pool = level[i%len(level)]
	}
	return policy, nil
}
