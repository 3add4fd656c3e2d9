//go:build linux

package datapath

import (
	"sort"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/meter"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// A Question asks how a flow or group stands under the limit that applies to it.
type Question struct {
	Flow  policer.Flow
	Limit compile.Limit
}

// A Standing answers a Question.
type Standing struct {
	policer.FlowStats
	// Left is how many units the flow's own limit would admit at once.
	Left uint64
	// ByTotal is the part of its excess that was due to a total. Only a flow InAccount counts that.
	ByTotal   policer.Count
	InAccount bool
}

// Standings answers questions about the flows of one rule.
func (d *Datapath) Standings(rule string, questions []Question) ([]Standing, error) {
	selected, err := d.selectFlows(rule)
	if err != nil {
		return nil, err
	}
	indexes, _ := d.compiled.Select(rule)
	flows, standings, asked := selected[0], make([]Standing, len(questions)), map[policer.Flow][]int{}
	for i := range questions {
		asked[questions[i].Flow] = append(asked[questions[i].Flow], i)
		// Under start: empty, a flow without a record has less than its allowance.
		standings[i].Left = d.unitsLeft(&d.compiled.Rules[indexes[0]], new(table.Entry), &questions[i].Limit, flows.NowNanos)
	}
	for entry, flow := range flows.Entries() {
		for _, i := range asked[*flow] {
			s, stats := &standings[i], flows.Stats(entry, flow)
			if entry.Kind() == 0 {
				s.InAccount, s.ByTotal = true, entry.ByTotal()
			}
			// A flow that an override has just named has its counters in its entry until its next packet.
			if stats.Matched.Packets > 0 && entry.Terms()&table.Member == 0 {
				s.FlowStats = stats
				s.Left = d.unitsLeft(&d.compiled.Rules[indexes[0]], entry.Copy(flows.Keyed.EntryShift), &questions[i].Limit, flows.NowNanos)
			}
		}
	}
	return standings, nil
}

// unitsLeft may change the entry.
func (d *Datapath) unitsLeft(rule *compile.Rule, entry *table.Entry, limit *compile.Limit, nowNanos uint64) uint64 {
	m := meter.Meter{Rule: rule, Limit: limit}
	m.Bind(entry)
	if id := int(entry.LimitID()); id < len(d.compiled.Limits) && !m.Clean(nowNanos) {
		if from := d.compiled.Limits[id]; from.Units != 0 && !from.SameAs(limit) {
			m.Convert(&from, nowNanos)
		}
	}
	return uint64(sort.Search(int(limit.Allowance), func(units int) bool {
		waitNanos, admitted := m.Ask(nowNanos, uint64(units)+1)
		return !admitted || waitNanos > 0 && rule.Algorithm == compile.TokenBucket
	}))
}
