//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
)

const (
	portDrops       = "a port that drops"
	bareRedirect    = "a bare XDP redirect"
	bareBridge      = "the bare bridge"
	cutThrough      = "weir, cut through"
	cutThroughPools = "subscribers in pools: weir, cut through"
)

var cuttingThrough = loader.Options{Hook: loader.XDP, CutThrough: true}

func (b *bench) wholeWaySchedule() schedule {
	return size(b, schedule{31, 1 << 15}, schedule{3, 1 << 10})
}

func wholeWayEntries(w workload) []entry {
	plain := inYAML(perSource)
	entries := []entry{
		throughBridge(portDrops, false, dropAtPort),
		throughBridge(bareRedirect, false, relayAtPort),
		throughBridge(bareBridge, false, leaveBare),
		throughBridge(nftables, true, nftablesAtPort(plainInNftables)),
		throughBridge("weir at TC", true, weirAtPort(atTC, plain)),
		throughBridge("weir at XDP", true, weirAtPort(atXDP, plain)),
		throughBridge(cutThrough, true, weirAtPort(cuttingThrough, plain)),
		throughBridge("subscribers: nftables", true, nftablesAtPort(subscribersInNftables)),
		throughBridge("subscribers: weir, cut through", true, weirAtPort(cuttingThrough, subscriberPolicy)),
	}
	if !w.passes {
		// A shaper would queue the excess, and then there is no cost of a packet to compare.
		return entries
	}
	return append(entries,
		throughBridge("subscribers: HTB", true, htbAtExit),
		throughBridge(cutThroughPools, true, weirAtPort(cuttingThrough, pooledPolicy)))
}

func measureWholeWay(b *bench) error {
	for _, w := range b.policyWorkloads() {
		entries := wholeWayEntries(w)
		costs, err := compete(w, b.wholeWaySchedule(), entries...)
		if err != nil {
			return err
		}
		table := figures.NewTable(1, "contender", "ns a packet", "million a second")
		for _, e := range entries[1:] {
			costs[e.name] = costs[e.name].above(costs[portDrops])
			table.Add(e.name, fixed(costs[e.name].median(), 0), fixed(1000/costs[e.name].median(), 1))
		}
		b.show(fmt.Sprintf("The whole way through a bridge, %s, above the %.0f ns of %s", w, costs[portDrops].median(), portDrops), table)
		if w.passes {
			b.wholeWayTargets(costs)
		}
	}
	if len(allowedCores) < 2 {
		b.say("Scaling was not measured: it needs two cores.")
		return nil
	}
	return measureWholeWayScaling(b)
}

func (b *bench) wholeWayTargets(costs map[string]samples) {
	for _, t := range []struct {
		ours, theirs  string
		required, aim float64
	}{
		{cutThrough, nftables, 3.5, 5},
		{cutThrough, bareBridge, 1.3, 2},
		{cutThroughPools, bareBridge, 1, 1.5},
	} {
		what, lead := t.ours+": speed against "+t.theirs, costs[t.theirs].times(costs[t.ours])
		b.atLeast(what, lead, t.required)
		b.atLeast(what+anAim, lead, t.aim)
	}
}

// measureWholeWayScaling compares what a packet costs its core, with one core at work and with two.
func measureWholeWayScaling(b *bench) error {
	drops := throughBridge(portDrops, false, dropAtPort)
	cuts := throughBridge(cutThrough, true, weirAtPort(cuttingThrough, inYAML(perSource)))
	entries := []entry{onEachCore(1, drops), onEachCore(1, cuts), onEachCore(2, drops), onEachCore(2, cuts)}
	costs, err := compete(fromSources(size(b, 1<<16, 1<<10), conformingAtXDP), b.wholeWaySchedule(), entries...)
	if err != nil {
		return err
	}
	one := costs[entries[1].name].above(costs[entries[0].name])
	two := costs[entries[3].name].above(costs[entries[2].name])
	b.say("Cut through, one core passes %.1f million packets a second, and two %.1f.", 1000/one.median(), 2000/two.median())
	b.atLeast(cutThrough+": two cores against one", 2*one.times(two), 1.7)
	return nil
}

// onEachCore makes each of so many cores send a whole slice, and takes the mean of their costs.
func onEachCore(cores int, e entry) entry {
	return entry{fmt.Sprintf("%s, %d", e.name, cores), func(r *race) (contender, error) {
		r.cores = cores
		c, err := e.enter(r)
		send := c.send
		c.send = func(packets int, inOrder bool) (mean float64, err error) {
			costs, err := sendOnCores(cores, func() (float64, error) { return send(packets, inOrder) })
			for _, cost := range costs {
				mean += cost / float64(cores)
			}
			return mean, err
		}
		return c, err
	}}
}
