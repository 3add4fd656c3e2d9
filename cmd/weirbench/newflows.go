//go:build linux

package main

import "github.com/weir/weir/internal/text/figures"

// measureNewFlows sets the refusal of spoofed packets beside the plain policy, whose sources are known.
func measureNewFlows(b *bench) error {
	const refusing, plainConforming = "refused by new-flows", plainPolicy + ", conforming"
	// After its first few flows this rule lets none in.
	spoofed := under(workload{allowance: overRate, sourceMask: 1<<32 - 1, tableFlows: defaultMaxFlows},
		weirAtXDP(refusing, func(w workload) string { return "{name: sources, new-flows: 1/day, " + w.bucketRule("src") + "}" }))
	w := b.policyWorkloads()[0]
	entries := []entry{weirAtXDP(plainPolicy, perSource), under(b.policyWorkloads()[1], weirAtXDP(plainConforming, perSource)), spoofed}
	costs, err := compete(w, b.xdpSchedule(), entries...)
	if err != nil {
		return err
	}
	table := figures.NewTable(1, "packets", "ns", "times plain")
	for _, e := range entries {
		table.Add(e.name, fixed(costs[e.name].median(), 0), fixed(costs[e.name].times(costs[plainPolicy]), 2))
	}
	b.show("A spoofed flood at XDP, beside "+w.String()+": ns a packet", table)
	b.atMost(refusing+": cost against plain", costs[refusing].times(costs[plainPolicy]), 1)

	if len(allowedCores) < 2 {
		b.say("Scaling was not measured: it needs two cores.")
		return nil
	}
	if costs, err = compete(w, size(b, schedule{7, 1 << 22}, schedule{1, 1 << 12}), onCores(1, spoofed), onCores(2, spoofed)); err != nil {
		return err
	}
	one, two := costs["1"], costs["2"]
	b.say("One core refuses %s million packets a second, and two %s million.", fixed(1000/one.median(), 1), fixed(1000/two.median(), 1))
	b.atLeast(refusing+", two cores against one", one.times(two), 1.8)
	return nil
}

// under gives an entry another workload than its race's.
func under(w workload, e entry) entry {
	return entry{e.name, func(r *race) (contender, error) {
		usual := r.workload
		r.workload = w
		defer func() { r.workload = usual }()
		return e.enter(r)
	}}
}
