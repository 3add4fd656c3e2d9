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
}

func measureFairness(b *bench) error {
	forests := size(b,
		[]forest{{10, 8, false}, {100, 8, false}, {1000, 2, false}, {10_000, 1, false}, {100, 8, true}, {1000, 2, true}},
		[]forest{{10, 2, false}, {10, 2, true}})
	table := figures.NewTable(0, "flows", "trees", "close calls", "median error", "worst error", "used", "light flows lose", "after a stop", "after a start")
	results := make([]fairness.Figures, len(forests))
	var replays errgroup.Group
	for i, f := range forests {
		replays.Go(func() (err error) {
			results[i], err = f.worst()
			return err
		})
	}
	if err := replays.Wait(); err != nil {
		return err
	}
	worst := results[0]
	for i, f := range forests {
		r, closeCalls := results[i], "yes"
		if !f.closeCalls {
			worst, closeCalls = fairness.Worse(worst, r), "no"
		}
		table.Add(figures.Count(uint64(f.flows)), figures.Count(uint64(f.trees)), closeCalls, fixed(r.MedianError, 2), fixed(r.WorstError, 2),
			fixed(r.Used, 2), fixed(r.LightLoss, 2), fixed(r.AfterStop, 1), fixed(r.AfterStart, 1))
	}
	b.show("Drawn trees of pools against water-filling: the worst tree of each size, per cent", table)
	b.say("A close call is a total that is offered under a quarter more than it holds. It takes seconds to use up its\n" +
		"burst, and its busy flows get more than their share until then. The targets are for trees without any.")
	want := fairness.Targets()
	b.atMost("fairness: median error, %", worst.MedianError, want.MedianError)
	b.atMost("fairness: worst error, %", worst.WorstError, want.WorstError)
	b.atLeast("fairness: total used, %", worst.Used, want.Used)
	b.atMost("fairness: lost by flows below their share, %", worst.LightLoss, want.LightLoss)
	b.atMost("fairness: error a second after half of the flows stop, %", worst.AfterStop, want.AfterStop)
	b.atMost("fairness: error a second after they start, %", worst.AfterStart, want.AfterStart)
	return nil
}

func (f forest) worst() (worst fairness.Figures, err error) {
	worst.Used = 100
	for seed := range f.trees {
		tree := fairness.Draw(uint64(seed), f.flows, policer.Share(seed%2))
		if !f.closeCalls {
			tree.AvoidCloseCalls()
		}
		measured, err := tree.Measure()
		if err != nil {
			return worst, err
		}
		worst = fairness.Worse(worst, measured)
	}
	return worst, nil
}
