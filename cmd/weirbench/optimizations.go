//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/text/figures"
)

// leastGain is what an optimization must gain somewhere to be worth its code.
const leastGain = 1.05

// A setting is a policy under a kind of traffic, with the optimizations that are meant for it.
type setting struct {
	name          string
	entry         entry
	workload      func(sources int) workload
	cores         int
	optimizations []optimization
}

type optimization struct {
	name string
	bit  datapath.Optimizations
}

func (b *bench) settings() []setting {
	conforming := func(sources int) workload { return fromSources(sources, conformingAtXDP) }
	excess := func(sources int) workload { return fromSources(sources, overRate) }
	steered := func(sources int) workload {
		w := conforming(sources)
		w.steered = sources > 1 && sources <= 1<<16
		return w
	}
	flood := func(flows int) workload { return fromNewSources(max(flows, 64)) }
	scattered := func(sources int) workload {
		w := conforming(sources)
		w.sourceMask <<= 10
		return w
	}
	plain := weirAtXDP(weir, perSource)
	general := []optimization{
		{"prefetch", datapath.Prefetch},
		{"way prediction", datapath.WayPrediction},
		{"usual parser", datapath.UsualParser},
		{"lanes", datapath.Lanes},
		{"block layout", datapath.BlockLayout},
	}
	onTwoCores := []optimization{{"tallies", datapath.Tallies}, {"recent flows", datapath.SpareRecent}}
	return []setting{
		{"conforming", plain, conforming, 1, general},
		{"over the rate", plain, excess, 1, general},
		{"over the rate, two cores", plain, excess, 2, onTwoCores},
		{"one total, two cores", underOneTotal, steered, 2, []optimization{{"leases", datapath.Leases}}},
		{"an override for each", policyAtXDP(weir, eachOverridden), conforming, 1, []optimization{{"account hints", datapath.AccountHints}}},
		{"100,000 bans", bannedAtXDP(weir, size(b, 100_000, 1000)), scattered, 1, []optimization{{"bitmap of bans", datapath.BanBitmap}}},
		{"new sources, one override", weirAtXDP(weir, withTimedOverride("rate: 100pps")), flood, 1, []optimization{
			{"bitmap of overrides", datapath.OverrideBitmap}, {"prefetch of the victim", datapath.PrefetchVictim},
		}},
	}
}

func measureOptimizations(b *bench) error {
	sizes := size(b, []int{1, 1 << 12, 1 << 16, 1 << 20}, []int{1 << 6})
	headings := []string{"optimization", "setting"}
	for _, sources := range sizes {
		headings = append(headings, figures.Count(uint64(sources)))
	}
	table, best := figures.NewTable(2, headings...), map[string]float64{}
	var names []string
	for _, s := range b.settings() {
		if s.cores > len(allowedCores) {
			b.say("The setting %q was not measured: it needs %d cores.", s.name, s.cores)
			continue
		}
		gains, err := s.gains(sizes, size(b, schedule{21, 1 << 17}, schedule{1, 1 << 10}))
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		for _, o := range s.optimizations {
			cells := []string{o.name, s.name}
			for _, gain := range gains[o.name] {
				cells = append(cells, fixed(gain, 2))
			}
			table.Add(cells...)
			if !slices.Contains(names, o.name) {
				names = append(names, o.name)
			}
			best[o.name] = max(best[o.name], slices.Max(gains[o.name]))
		}
	}
	b.show("The cost of a packet without each optimization, as a multiple of that with it, by the number of sources", table)
	for _, name := range names {
		b.atLeast(name+": the greatest gain", best[name], leastGain)
	}
	return nil
}

// gains returns, by the name of each optimization, the cost without it over the cost with it at each size.
func (s *setting) gains(sizes []int, turns schedule) (map[string][]float64, error) {
	const withAll = "all optimizations"
	entries := []entry{s.without(optimization{name: withAll})}
	for _, o := range s.optimizations {
		entries = append(entries, s.without(o))
	}
	gains := map[string][]float64{}
	for _, sources := range sizes {
		costs, err := compete(s.workload(sources), turns, entries...)
		if err != nil {
			return nil, err
		}
		for _, o := range s.optimizations {
			gains[o.name] = append(gains[o.name], costs[o.name].times(costs[withAll]))
		}
	}
	return gains, nil
}

func (s *setting) without(o optimization) entry {
	e := s.entry
	if s.cores > 1 {
		e = onCores(s.cores, e)
	}
	return entry{o.name, func(r *race) (contender, error) {
		datapath.SwitchedOff = o.bit
		defer func() { datapath.SwitchedOff = 0 }()
		return e.enter(r)
	}}
}
