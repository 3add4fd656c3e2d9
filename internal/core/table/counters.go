package table

import "github.com/weir/weir/policer"

// Totals counts all packets, laid out as struct totals in bpf/types.h.
type Totals struct {
	ByVerdict       [policer.Drop + 1]policer.Count
	NonIP, Unparsed policer.Count
}

// RuleCounters counts a rule's packets, laid out as the start of struct rule_counters.
type RuleCounters struct {
	// Counts holds the Conformed packets, then the Exceeded.
	Counts  [2]policer.Count
	Evicted uint64
}

// Sum adds two counts.
func Sum(a, b policer.Count) policer.Count {
	return policer.Count{Packets: a.Packets + b.Packets, Bytes: a.Bytes + b.Bytes}
}

// AddTo adds the totals to stats.
func (t *Totals) AddTo(stats *policer.Stats) {
	for verdict, sum := range []*policer.Count{&stats.Passed, &stats.Marked, &stats.Delayed, &stats.Dropped} {
		*sum = Sum(*sum, t.ByVerdict[verdict])
		stats.Total = Sum(stats.Total, t.ByVerdict[verdict])
	}
	stats.NonIP = Sum(stats.NonIP, t.NonIP)
	stats.Unparsed = Sum(stats.Unparsed, t.Unparsed)
}

// AddTo adds the counters to stats.
func (c *RuleCounters) AddTo(stats *policer.RuleStats) {
	stats.Matched = Sum(stats.Matched, Sum(c.Counts[Conformed], c.Counts[Exceeded]))
	stats.Exceeded = Sum(stats.Exceeded, c.Counts[Exceeded])
	stats.Evicted += c.Evicted
}
