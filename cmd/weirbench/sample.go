//go:build linux

package main

import "slices"

// A sampler does a short piece of work and returns what it cost.
type sampler func() (float64, error)

// samples holds one contender's cost in each round.
type samples []float64

// interleave lets the samplers take turns, so that a slow spell of the machine falls on all alike.
func interleave(rounds int, samplers ...sampler) ([]samples, error) {
	all := make([]samples, len(samplers))
	for round := range rounds {
		for turn := range samplers {
			// Each round starts with another, so that none always finds the same caches.
			i := (round + turn) % len(samplers)
			cost, err := samplers[i]()
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], cost)
		}
	}
	return all, nil
}

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

// above returns each round's cost above the baseline's in that round.
func (s samples) above(baseline samples) samples {
	added := make(samples, len(s))
	for round := range s {
		added[round] = s[round] - baseline[round]
	}
	return added
}

// times returns the median over the rounds of this cost divided by the other.
func (s samples) times(other samples) float64 {
	ratios := make(samples, len(s))
	for round := range s {
		ratios[round] = s[round] / other[round]
	}
	return ratios.median()
}
