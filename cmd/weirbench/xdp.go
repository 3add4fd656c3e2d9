//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
)

// The contenders' names.
const (
	weir       = "weir"
	floor      = "floor"
	oneLine    = "one-line"
	prefetched = "prefetched"
	textbook   = "textbook"
	released   = "released"
)

func (b *bench) xdpSchedule() schedule { return size(b, schedule{31, 1 << 18}, schedule{3, 1 << 12}) }

// targetSources are the sizes that have targets.
func (b *bench) targetSources() []int { return size(b, []int{1, 1 << 16, 1 << 20}, []int{1, 1 << 10}) }

func measureXDP(b *bench) error {
	counts := b.targetSources()
	if b.chartPath != "" {
		counts = size(b, []int{1, 1 << 4, 1 << 8, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20}, counts)
	}
	var chart chart
	for _, a := range []allowance{overRate, conformingAtXDP} {
		table := figures.NewTable(0, "sources", floor, prefetched, oneLine, textbook, weir, "textbook/weir", "weir/prefetched")
		panel := panel{Title: "All packets " + a.name}
		for _, sources := range counts {
			w := fromSources(sources, a)
			costs, err := compete(w, b.xdpSchedule(), peerAtXDP(floor, "xdp_floor"), peerAtXDP(oneLine, "xdp_one_line"),
				peerAtXDP(prefetched, "xdp_prefetched"), peerAtXDP(textbook, "xdp_textbook"), weirAtXDP(weir, perSource))
			if err != nil {
				return err
			}
			lead, aboveLimit := costs[textbook].times(costs[weir]), costs[weir].times(costs[prefetched])
			table.Add(append(row(sources, costs, floor, prefetched, oneLine, textbook, weir), fixed(lead, 2), fixed(aboveLimit, 2))...)
			panel.add(sources, costs)
			b.xdpTargets(w, lead, aboveLimit)
		}
		b.show("XDP, "+a.name+": ns a packet", table)
		chart.Panels = append(chart.Panels, panel)
	}
	if b.chartPath == "" {
		return nil
	}
	return chart.save(b.chartPath)
}

func (b *bench) xdpTargets(w workload, lead, aboveLimit float64) {
	what := fmt.Sprintf("XDP, %s: ", w)
	switch w.sources() {
	case 1:
		b.atLeast(what+"speed against the textbook", lead, 1)
	case 1 << 16, 1 << 20:
		b.plainTargets(what, lead, aboveLimit)
	}
}

// plainTargets holds the plain policy to its lead over the textbook, and to its cost above the prefetched line.
func (b *bench) plainTargets(what string, lead, aboveLimit float64) {
	b.atLeast(what+"speed against the textbook", lead, 1.5)
	b.atLeast(what+"speed against the textbook"+anAim, lead, 2)
	b.atMost(what+"cost against one prefetched line"+anAim, aboveLimit, 1.4)
}

// row returns the number of sources and the median cost of each named contender.
func row(sources int, costs map[string]samples, names ...string) []string {
	cells := []string{figures.Count(uint64(sources))}
	for _, name := range names {
		cells = append(cells, fixed(costs[name].median(), 0))
	}
	return cells
}
