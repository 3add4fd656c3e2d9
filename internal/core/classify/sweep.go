package classify

import (
	"math/bits"
	"slices"

	"github.com/weir/weir/internal/packet"
)

// A sweep turns the overlapping intervals that rules name into ranges that lie end to end.
type sweep struct {
	// indifferent holds the rules that accept every value.
	indifferent RuleSet
	edges       []edge
}

// An edge is where an interval of a rule begins (+1) or has just ended (-1).
type edge struct {
	at         packet.Address
	rule, step int32
}

func (s *sweep) add(rule int, first, last packet.Address) {
	s.edges = append(s.edges, edge{first, int32(rule), +1})
	low, carry := bits.Add64(last[1], 1, 0)
	if high, overflow := bits.Add64(last[0], 0, carry); overflow == 0 {
		s.edges = append(s.edges, edge{packet.Address{high, low}, int32(rule), -1})
	}
}

// ranges returns at least one range, and the first starts at zero.
func (s *sweep) ranges(setID func(RuleSet) uint64) []Range {
	slices.SortFunc(s.edges, func(a, b edge) int { return slices.Compare(a.at[:], b.at[:]) })
	var (
		ranges []Range
		open   [MaxRules]int32
		at     packet.Address
		last   RuleSet
	)
	rules, edges := s.indifferent, s.edges
	for {
		for ; len(edges) > 0 && edges[0].at == at; edges = edges[1:] {
			e := edges[0]
			open[e.rule] += e.step
			if (open[e.rule] > 0) != rules.Has(int(e.rule)) {
				rules.flip(int(e.rule))
			}
		}
		if len(ranges) == 0 || rules != last {
			ranges, last = append(ranges, Range{First: at, Set: setID(rules)}), rules
		}
		if len(edges) == 0 {
			return ranges
		}
		at = edges[0].at
	}
}
