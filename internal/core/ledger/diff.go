package ledger

import (
	"cmp"
	"slices"

	"github.com/weir/weir/policer"
)

// Diff returns the edit that turns all of a rule's overrides, which have these ids, into others,
// in their order.
func Diff(rule int, before []policer.Override, ids []uint32, after []policer.Override) Edit {
	edit, kept := Edit{Rule: rule}, inOrder(match(before, after))
	place := atStart
	for i, old := range kept {
		if old >= 0 {
			place = afterID + Place(ids[old])
		} else {
			edit.Added, place = append(edit.Added, Addition{place, after[i]}), afterLastAddition
		}
	}
	edit.Removed = removed(before, ids, kept)
	return edit
}

// DiffPart is Diff for some of a rule's overrides. A new one takes its place from the old one that
// named its first flow, or else goes last.
func DiffPart(rule int, before []policer.Override, ids []uint32, after []policer.Override) Edit {
	places := map[target]Place{}
	for i := range before {
		for _, f := range before[i].Flows {
			places[targetIn(&before[i], f)] = afterID + Place(ids[i])
		}
	}
	edit, kept, last := Edit{Rule: rule}, match(before, after), atEnd
	for i, old := range kept {
		if old >= 0 {
			continue
		}
		addition := Addition{places[targetOf(&after[i])], after[i]}
		if place := addition.Place; place == last && place != atEnd {
			addition.Place = afterLastAddition
		} else {
			last = place
		}
		edit.Added = append(edit.Added, addition)
	}
	edit.Removed = removed(before, ids, kept)
	return edit
}

// A target is what at most one override of a rule applies to.
type target struct {
	flow          policer.Flow
	timed, covers bool
}

func targetIn(o *policer.Override, f policer.Flow) target {
	return target{f, !o.Until.IsZero() && !o.Covers, o.Covers}
}

func targetOf(o *policer.Override) target { return targetIn(o, o.Flows[0]) }

// match returns where each override of after stands in before, or -1. It reads the two side by side,
// and hashes only those that are out of step.
func match(before, after []policer.Override) []int {
	positions := slices.Repeat([]int{-1}, len(after))
	passedBefore, passedAfter := map[target]int{}, map[target]int{}
	for i, j := 0, 0; i < len(before) || j < len(after); {
		if i < len(before) && j < len(after) && before[i].Equal(&after[j]) {
			positions[j], i, j = i, i+1, j+1
			continue
		}
		// If one side's override was passed on the other, only that side is behind.
		if i < len(before) {
			if k, passed := passedAfter[targetOf(&before[i])]; passed {
				if before[i].Equal(&after[k]) {
					positions[k] = i
				}
				i++
				continue
			}
		}
		if j < len(after) {
			if k, passed := passedBefore[targetOf(&after[j])]; passed {
				if before[k].Equal(&after[j]) {
					positions[j] = k
				}
				j++
				continue
			}
			passedAfter[targetOf(&after[j])], j = j, j+1
		}
		if i < len(before) {
			passedBefore[targetOf(&before[i])], i = i, i+1
		}
	}
	return positions
}

// inOrder keeps the longest rising run of the positions, and makes the others -1.
func inOrder(positions []int) []int {
	// ends[n] is where the run of length n+1 with the lowest end stops.
	var ends []int
	previous := make([]int, len(positions))
	for i, position := range positions {
		if position < 0 {
			continue
		}
		n := len(ends)
		if n > 0 && position < positions[ends[n-1]] {
			n, _ = slices.BinarySearchFunc(ends, position, func(end, position int) int { return cmp.Compare(positions[end], position) })
			ends[n] = i
		} else {
			ends = append(ends, i)
		}
		if previous[i] = -1; n > 0 {
			previous[i] = ends[n-1]
		}
	}
	kept := slices.Repeat([]int{-1}, len(positions))
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = previous[i] {
			kept[i] = positions[i]
		}
	}
	return kept
}

func removed(before []policer.Override, ids []uint32, kept []int) (records []Record) {
	stays := make([]bool, len(before))
	for _, old := range kept {
		if old >= 0 {
			stays[old] = true
		}
	}
	for i := range before {
		if !stays[i] {
			records = append(records, Record{ids[i], before[i]})
		}
	}
	return records
}
