//go:build linux

package main

import (
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/dev/fairness"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// A forest is several drawn trees of one size. Every other one shares by rate.
type forest struct {
	flows, trees int
	// closeCalls leaves in the totals that are offered only a little more than they hold.
	closeCalls bool
	// further takes the seeds after those of the targets' trees, to show how often a tree misses.
	further bool
}

func measureFairness(b *bench) error {
	forests := size(b,
		[]forest{
			{flows: 10, trees: 8}, {flows: 100, trees: 8}, {flows: 1000, trees: 2}, {flows: 10_000, trees: 1},
			{flows: 10, trees: 200, further: true}, {flows: 100, trees: 100, further: true}, {flows: 1000, trees: 20, further: true},
			{flows: 100, trees: 8, closeCalls: true}, {flows: 1000, trees: 2, closeCalls: true},
		},
		[]forest{{flows: 10, trees: 2}, {flows: 10, trees: 2, further: true}, {flows: 10, trees: 2, closeCalls: true}})
	table := figures.NewTable(0, "flows", "trees", "that miss", "close calls",
		"median error", "worst error", "used", "light flows lose", "after a stop", "after a start")
	results, misses := make([]fairness.Figures, len(forests)), make([]uint64, len(forests))
	var replays errgroup.Group
	for i, f := range forests {
		replays.Go(func() (err error) {
			results[i], misses[i], err = f.worst()
			return err
		})
	}
	if err := replays.Wait(); err != nil {
		return err
	}
	worst := results[0]
	for i, f := range forests {
		r, closeCalls := results[i], "no"
		if f.closeCalls {
			closeCalls = "yes"
		} else if !f.further {
			worst = fairness.Worse(worst, r)
		}
		table.Add(figures.Count(uint64(f.flows)), figures.Count(uint64(f.trees)), figures.Count(misses[i]), closeCalls,
			fixed(r.MedianError, 2), fixed(r.WorstError, 2), fixed(r.Used, 2), fixed(r.LightLoss, 2), fixed(r.AfterStop, 1), fixed(r.AfterStart, 1))
	}
	b.show("Drawn trees of pools against water-filling: the worst tree of each size, per cent", table)
	b.say("A close call is a total that is offered under a quarter more than it holds. It takes seconds to use up its\n" +
		"burst, and its busy flows get more than their share until then. The targets are for the first few trees\n" +
		"of each size, which have none. The rows with many trees show how often further such trees miss one.")
	want := fairness.Targets()
	b.atMost("fairness: median error, %", worst.MedianError, want.MedianError)
	b.atMost("fairness: worst error, %", worst.WorstError, want.WorstError)
	b.atLeast("fairness: total used, %", worst.Used, want.Used)
	b.atMost("fairness: lost by flows below their share, %", worst.LightLoss, want.LightLoss)
	b.atMost("fairness: error a second after half of the flows stop, %", worst.AfterStop, want.AfterStop)
	b.atMost("fairness: error a second after they start, %", worst.AfterStart, want.AfterStart)
	return nil
}

// furtherSeeds is past all seeds that the price was tuned on.
const furtherSeeds = 1000

// worst also counts the trees that miss any target.
func (f forest) worst() (worst fairness.Figures, misses uint64, err error) {
	worst.Used = 100
	for seed := range f.trees {
		if f.further {
			seed += furtherSeeds
		}
		tree := fairness.Draw(uint64(seed), f.flows, policer.Share(seed%2))
		if !f.closeCalls {
			tree.AvoidCloseCalls()
		}
		measured, err := tree.Measure()
		if err != nil {
			return worst, misses, err
		}
		if measured.MissATarget() {
			misses++
		}
		worst = fairness.Worse(worst, measured)
	}
	return worst, misses, nil
}
