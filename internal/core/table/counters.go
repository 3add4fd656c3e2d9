package table

import (
	"slices"

	"github.com/weir/weir/policer"
)

// Totals counts all packets, laid out as struct totals in bpf/types.h.
type Totals struct {
	ByVerdict               [policer.Drop + 1]policer.Count
	NonIP, Unparsed, Banned policer.Count
}

// RuleCounters counts a rule's packets, laid out as the start of struct rule_counters.
type RuleCounters struct {
	// Counts holds the Conformed packets, then the Exceeded.
	Counts                     [2]policer.Count
	Evicted, Contended         uint64
	NewFlowsRefused, Penalties uint64
}

// Sum adds two counts.
func Sum(a, b policer.Count) policer.Count {
	return policer.Count{Packets: a.Packets + b.Packets, Bytes: a.Bytes + b.Bytes}
}

// Add adds other totals to these.
func (t *Totals) Add(other *Totals) {
	for verdict, count := range other.ByVerdict {
		t.ByVerdict[verdict] = Sum(t.ByVerdict[verdict], count)
	}
	t.NonIP, t.Unparsed = Sum(t.NonIP, other.NonIP), Sum(t.Unparsed, other.Unparsed)
	t.Banned = Sum(t.Banned, other.Banned)
}

// Add adds other counters to these.
func (c *RuleCounters) Add(other *RuleCounters) {
	for counter, count := range other.Counts {
		c.Counts[counter] = Sum(c.Counts[counter], count)
	}
	c.Evicted, c.Contended = c.Evicted+other.Evicted, c.Contended+other.Contended
	c.NewFlowsRefused, c.Penalties = c.NewFlowsRefused+other.NewFlowsRefused, c.Penalties+other.Penalties
}

// Counters holds all that a policy's packets were counted as. Rules follows the policy's rules.
type Counters struct {
	Totals
	Rules []RuleCounters
}

// For returns the counters under the next policy, whose rules keep theirs by name.
func (c *Counters) For(names, nextNames []string) Counters {
	next := Counters{Totals: c.Totals, Rules: make([]RuleCounters, len(nextNames))}
	for i, name := range nextNames {
		if old := slices.Index(names, name); old >= 0 {
			next.Rules[i] = c.Rules[old]
		}
	}
	return next
}

// Stats returns the counters as users see them.
func (c *Counters) Stats(names []string) policer.Stats {
	stats := policer.Stats{NonIP: c.NonIP, Unparsed: c.Unparsed, Banned: c.Banned, Rules: make([]policer.RuleStats, len(names))}
	for verdict, count := range []*policer.Count{&stats.Passed, &stats.Marked, &stats.Delayed, &stats.Dropped} {
		*count, stats.Total = c.ByVerdict[verdict], Sum(stats.Total, c.ByVerdict[verdict])
	}
	for i, r := range c.Rules {
		stats.Rules[i] = policer.RuleStats{
			Name: names[i], Matched: Sum(r.Counts[Conformed], r.Counts[Exceeded]), Exceeded: r.Counts[Exceeded],
			Evicted: r.Evicted, Contended: r.Contended,
			NewFlowsRefused: r.NewFlowsRefused, Penalties: r.Penalties,
		}
	}
	return stats
}
