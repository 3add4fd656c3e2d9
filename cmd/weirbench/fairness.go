//go:build linux

package main

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/dev/fairness"
	"github.com/weir/weir/internal/text/figures"
)

// firstSeed is past all seeds that the clock was tuned on.
const firstSeed = 1_000_000

type measuredTree struct {
	fairness.Figures
	period        time.Duration
	hasCloseCalls bool
}

func measureFairness(b *bench) error {
	trees := make([]measuredTree, size(b, 1000, 4))
	var replays errgroup.Group
	replays.SetLimit(runtime.NumCPU())
	for i := range trees {
		replays.Go(func() error {
			tree := fairness.DrawAny(firstSeed + uint64(i))
			got, err := tree.Measure()
			trees[i] = measuredTree{got, tree.Period(), tree.HasCloseCalls()}
			return err
		})
	}
	if err := replays.Wait(); err != nil {
		return err
	}
	table := figures.NewTable(1, "trees", "count", "miss when steady", "median error", "worst error", "used",
		"a light flow loses", "trees over", "a guaranteed flow loses", "trees over", "after a change", "trees over")
	only := func(keep func(measuredTree) bool) []measuredTree {
		return slices.DeleteFunc(slices.Clone(trees), func(t measuredTree) bool { return !keep(t) })
	}
	addTrees(table, "period of 1 s", only(func(t measuredTree) bool { return !t.hasCloseCalls && t.period == time.Second }))
	addTrees(table, "slower", only(func(t measuredTree) bool { return !t.hasCloseCalls && t.period > time.Second }))
	addTrees(table, "with close calls", only(func(t measuredTree) bool { return t.hasCloseCalls }))
	worst, misses := addTrees(table, "all", trees)
	b.show("Drawn trees of pools against water-filling: the worst flow of the worst tree, per cent", table)
	b.say("A period is a second, or the time in which a tree's slowest busy flow is due 100 packets. A change is measured\n" +
		"from one period after half of the flows stop or start. A close call is a total that is offered under a quarter\n" +
		"more than it holds. It takes seconds to use up its burst, so those trees' changes are not measured.")
	want := fairness.Targets()
	b.atMost("fairness: trees that miss when steady, %", 100*float64(misses)/float64(len(trees)), 0.5)
	b.atMost("fairness: lost by a flow under half of its share, %", worst.LightLoss, want.LightLoss)
	b.atMost("fairness: lost by a flow within its guarantee, %", worst.GuaranteedLoss, want.GuaranteedLoss)
	b.atMost("fairness: error a period after half of the flows stop or start, %", worst.AfterChange, want.AfterChange)
	return nil
}

// addTrees adds a row, and returns the worst of each figure and how many of the trees miss when steady.
func addTrees(table *figures.Table, name string, trees []measuredTree) (worst fairness.Figures, misses uint64) {
	worst.Used = 100
	want := fairness.Targets()
	count := func(counts func(measuredTree) bool) (n uint64) {
		for _, t := range trees {
			if counts(t) {
				n++
			}
		}
		return n
	}
	for _, t := range trees {
		worst = fairness.Worse(worst, t.Figures)
	}
	misses = count(measuredTree.MissWhenSteady)
	table.Add(name, figures.Count(uint64(len(trees))), figures.Count(misses),
		fixed(worst.MedianError, 2), fixed(worst.WorstError, 2), fixed(worst.Used, 2),
		fixed(worst.LightLoss, 2), figures.Count(count(func(t measuredTree) bool { return t.LightLoss > want.LightLoss })),
		fixed(worst.GuaranteedLoss, 2), figures.Count(count(func(t measuredTree) bool { return t.GuaranteedLoss > want.GuaranteedLoss })),
		fixed(worst.AfterChange, 1), figures.Count(count(func(t measuredTree) bool { return t.AfterChange > want.AfterChange })))
	return worst, misses
}
