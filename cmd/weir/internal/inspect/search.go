package inspect

import (
	"math"
	"slices"
)

const (
	maxClusters = 5
	// leastShare is the smallest share of the traffic that is worth a cluster.
	leastShare = 0.03
	// A match may hit tolerated of the baseline at face value. Any more costs excessCost times as much.
	tolerated, excessCost = 0.008, 10
	// leastGain is what a condition must add to a score to be worth reading.
	leastGain = 0.0005
)

// A search looks for one cluster among the packets that earlier clusters have left. It climbs from
// several starts, by adding, removing or replacing one condition at a time.
type search struct {
	among      [2]bitset
	sizes      [2]float64
	conditions []*condition
}

// A score rates conditions by the shares of the traffic and of the baseline that they hit.
type score func(chosen []*condition, now, before float64) float64

// growth is how much more of the traffic than of the baseline the conditions hit.
func (s *search) growth(chosen []*condition, now, before float64) float64 {
	for _, x := range chosen {
		now -= leastGain
		if len(x.values) > 1 {
			now -= leastGain
		}
	}
	// Honest packets that the traffic has more of by chance must not pass for growth.
	const deviations = 3
	return now - before - deviations*math.Sqrt(before/s.sizes[traffic]+before/s.sizes[baseline])
}

// sparing is growth for one who is about to drop what the conditions hit.
func (s *search) sparing(chosen []*condition, now, before float64) float64 {
	return s.growth(chosen, now, before) - excessCost*max(0, before-tolerated)
}

// likeness needs no baseline: it prefers many packets that have much in common.
func likeness(chosen []*condition, now, _ float64) float64 {
	if now < leastShare {
		return 0
	}
	var telling float64
	for _, x := range chosen {
		// No VLAN and no DSCP say nothing.
		if x.key != "vlan" && x.key != "has-dscp" || x.values[0] != 0 {
			telling += x.telling
		}
	}
	return now * (telling - leastGain*float64(len(chosen)))
}

// findClusters returns the conditions of each cluster. With spare, they must set it apart from the baseline.
func findClusters(samples [2]*sample, spare bool) (clusters [][]*condition) {
	var columns []*column
	for _, f := range newFields() {
		columns = append(columns, newColumn(f, samples))
	}
	var s search
	for which, sample := range samples {
		s.among[which], s.sizes[which] = bitsetOf(len(sample.packets), func(int) bool { return true }), float64(max(len(sample.packets), 1))
	}
	all, firstHits := s, 0
	all.among[traffic] = slices.Clone(s.among[traffic])
	for len(clusters) < maxClusters && float64(s.among[traffic].count()) >= leastShare*s.sizes[traffic] {
		s.conditions = nil
		for _, c := range columns {
			s.conditions = append(s.conditions, c.conditions(s.among)...)
		}
		chosen := s.best(spare)
		if len(chosen) == 0 {
			break
		}
		fresh, hits := s.hits(chosen)[traffic], all.hits(chosen)[traffic].count()
		// A later cluster must not displace the best one for a flood, nor be mostly an earlier one again.
		if len(clusters) == 0 {
			clusters, firstHits = append(clusters, chosen), hits
		} else if spare && hits < firstHits || !spare && 2*fresh.count() > hits {
			clusters = append(clusters, chosen)
		}
		s.among[traffic].remove(fresh)
	}
	return clusters
}

func (s *search) best(spare bool) (best []*condition) {
	// Sparing the baseline from the first step on would settle for a small part of a flood.
	steps, bestScore := []score{s.growth, s.sparing}, leastShare
	if !spare {
		steps, bestScore = []score{likeness}, 0
	}
	last := steps[len(steps)-1]
	for _, start := range s.starts(steps[0]) {
		chosen := []*condition{start}
		for _, step := range steps {
			chosen = s.climb(chosen, step)
		}
		if rating := s.rate(chosen, last); rating > bestScore {
			best, bestScore = chosen, rating
		}
	}
	if spare && best != nil {
		best = s.narrow(s.refine(best))
	}
	return best
}

// starts returns each key's best condition.
func (s *search) starts(by score) (starts []*condition) {
	for _, x := range s.conditions {
		rating := s.rate([]*condition{x}, by)
		switch i := slices.IndexFunc(starts, func(other *condition) bool { return other.key == x.key && other.negated == x.negated }); {
		case rating <= 0:
		case i < 0:
			starts = append(starts, x)
		case rating > s.rate(starts[i:i+1], by):
			starts[i] = x
		}
	}
	return starts
}

func (s *search) climb(chosen []*condition, by score) []*condition {
	// Rounding must not pass for progress.
	const least = 1e-9
	for rating := s.rate(chosen, by); ; {
		next, nextRating := s.extend(chosen, by)
		// Adding is cheap to try, so the other moves wait until it no longer helps.
		for i := 0; i < len(chosen) && nextRating <= rating+least; i++ {
			next, nextRating = s.extend(slices.Delete(slices.Clone(chosen), i, i+1), by)
		}
		if nextRating <= rating+least {
			return chosen
		}
		chosen, rating = next, nextRating
	}
}

// extend returns the best of the conditions as they are, and with any one more.
func (s *search) extend(chosen []*condition, by score) (best []*condition, bestRating float64) {
	hits, trial := s.hits(chosen), append(slices.Clone(chosen), nil)
	best, bestRating = chosen, s.rate(chosen, by)
	for _, x := range s.conditions {
		if !fits(chosen, x) {
			continue
		}
		trial[len(chosen)] = x
		now, before := hits[traffic].countIn(x.holds[traffic]), hits[baseline].countIn(x.holds[baseline])
		if rating := by(trial, float64(now)/s.sizes[traffic], float64(before)/s.sizes[baseline]); rating > bestRating {
			best, bestRating = slices.Clone(trial), rating
		}
	}
	return best, bestRating
}

// refine draws each range and list anew, among only the packets that the other conditions leave.
func (s *search) refine(chosen []*condition) []*condition {
	redrawn := *s
	redrawn.conditions = slices.Clone(s.conditions)
	for i, x := range chosen {
		others := slices.Delete(slices.Clone(chosen), i, i+1)
		redrawn.conditions = append(redrawn.conditions, x.column.conditions(s.hits(others))...)
	}
	return redrawn.climb(chosen, s.sparing)
}

// narrow adds the destination, protocol, port and the rest of a pattern where they cost next to nothing. The
// baseline is only a moment of honest traffic, and such a match spares more of what it did not show.
func (s *search) narrow(chosen []*condition) []*condition {
	hasPattern := slices.ContainsFunc(chosen, func(x *condition) bool { return x.key == keyPayload })
	free := func(_ []*condition, now, before float64) float64 { return s.sparing(nil, now, before) }
	least := s.rate(chosen, free) - leastGain
	// Backwards, the longest prefix comes first.
	for _, x := range slices.Backward(s.conditions) {
		wanted := x.key == "dst" || x.key == "proto" || x.key == "dport" || x.key == keyPayload && hasPattern
		with := append(slices.Clone(chosen), x)
		if wanted && len(x.values) == 1 && !x.negated && fits(chosen, x) && s.rate(with, free) >= least {
			chosen = with
		}
	}
	return chosen
}

func fits(chosen []*condition, x *condition) bool {
	return !slices.ContainsFunc(chosen, func(other *condition) bool { return !x.goesWith(other) })
}

func (s *search) hits(chosen []*condition) (hits [2]bitset) {
	for which := range hits {
		hits[which] = slices.Clone(s.among[which])
		for _, x := range chosen {
			hits[which].keep(x.holds[which])
		}
	}
	return hits
}

func (s *search) rate(chosen []*condition, by score) float64 {
	hits := s.hits(chosen)
	return by(chosen, float64(hits[traffic].count())/s.sizes[traffic], float64(hits[baseline].count())/s.sizes[baseline])
}
