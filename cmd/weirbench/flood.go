//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/text/figures"
)

func measureFloods(b *bench) error {
	if err := measureNewSources(b); err != nil {
		return err
	}
	if len(allowedCores) < 2 {
		b.say("Scaling was not measured: it needs two cores.")
		return nil
	}
	return measureScaling(b)
}

// fromNewSources is a flood on a table of so many flows. A first packet conforms, and at this rate its source stays on record.
func fromNewSources(tableFlows int) workload {
	flood := workload{allowance: overRate, sourceMask: 1<<32 - 1, tableFlows: tableFlows}
	flood.name, flood.passes = "each new", true
	return flood
}

func measureNewSources(b *bench) error {
	const lru, timedBlock, timedRate = "LRU hash", "one timed block", "one timed rate"
	table := figures.NewTable(0, "table size", lru, weir, timedBlock, timedRate, "LRU/weir", "block/weir", "rate/weir")
	for _, flows := range size(b, []int{1 << 16, 1 << 20}, []int{1 << 10}) {
		costs, err := compete(fromNewSources(flows), b.xdpSchedule(), peerAtXDP(lru, "xdp_lru"), weirAtXDP(weir, perSource),
			weirAtXDP(timedBlock, withTimedOverride("block: true")), weirAtXDP(timedRate, withTimedOverride("rate: 100pps")))
		if err != nil {
			return err
		}
		lead := costs[lru].times(costs[weir])
		what := fmt.Sprintf("new sources, full table of %s: ", figures.Count(uint64(flows)))
		b.atLeast(what+"speed against an LRU hash", lead, 1.5)
		cells := append(row(flows, costs, lru, weir, timedBlock, timedRate), fixed(lead, 2))
		for _, name := range []string{timedBlock, timedRate} {
			ratio := costs[name].times(costs[weir])
			cells = append(cells, fixed(ratio, 2))
			b.atMost(what+"cost with "+name, ratio, 1.2)
			b.atMost(what+"cost with "+name+anAim, ratio, 1.05)
		}
		table.Add(cells...)
	}
	b.show("Every packet from a new source, XDP: ns a packet", table)
	return nil
}

// withTimedOverride gives one address other terms, which outlast the run.
func withTimedOverride(terms string) func(workload) string {
	return func(w workload) string {
		until := time.Now().Add(24 * time.Hour).UTC().Format(time.RFC3339)
		return fmt.Sprintf("{name: sources, %s, overrides: [{flow: 192.0.2.1, %s, until: %s}]}", w.bucketRule("src"), terms, until)
	}
}

func measureScaling(b *bench) error {
	aggregate := func(w workload) string { return "{name: all, per: all, rate: " + w.rate() + "}" }
	cases := []struct {
		workload workload
		entry
		bound float64
	}{
		{fromSources(1, overRate), peerAtXDP("floor: nothing shared", "xdp_floor"), noBound},
		{fromSources(1, overRate), peerAtXDP("textbook: one flooding flow", "xdp_textbook"), noBound},
		{fromSources(1, overRate), weirAtXDP("weir: one flooding flow", perSource), 1.7},
		{fromSources(defaultMaxFlows, conformingAtXDP).onQueues(), weirAtXDP("weir: 65,536 conforming flows", perSource), noBound},
		{fromSources(1, conformingAtXDP), weirAtXDP("weir: conforming under per: all", aggregate), noBound},
	}
	table := figures.NewTable(1, "traffic", "one core", "two cores", "ratio")
	for _, c := range cases {
		costs, err := compete(c.workload, size(b, schedule{7, 1 << 22}, schedule{1, 1 << 12}), onCores(1, c.entry), onCores(2, c.entry))
		if err != nil {
			return err
		}
		one, two := costs["1"], costs["2"]
		table.Add(c.name, fixed(1000/one.median(), 1), fixed(1000/two.median(), 1), fixed(one.times(two), 2))
		if c.bound != noBound {
			b.atLeast(c.name+", two cores against one", one.times(two), c.bound)
		}
	}
	b.show("Scaling at XDP: million packets a second", table)
	return nil
}

// onCores makes each of so many cores send a whole slice. It takes the time until the last has finished.
func onCores(cores int, e entry) entry {
	return entry{fmt.Sprint(cores), func(r *race) (contender, error) {
		r.cores = cores
		c, err := e.enter(r)
		send := c.send
		c.send = func(packets int, inOrder bool) (float64, error) {
			start := time.Now()
			_, err := sendOnCores(cores, func() (float64, error) { return send(packets, inOrder) })
			return float64(time.Since(start)) / float64(cores*packets), err
		}
		return c, err
	}}
}
