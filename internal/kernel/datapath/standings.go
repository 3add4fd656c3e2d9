//go:build linux

package datapath

import (
	"slices"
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
		fresh := &meter.Meter{Rule: &d.compiled.Rules[indexes[0]], Limit: &questions[i].Limit}
		fresh.Bind(nil)
		standings[i].Left = unitsLeft(fresh, flows.NowNanos)
	}
	terms := &termsFinder{d: d, rule: &d.compiled.Rules[indexes[0]], owners: flows.Owners, nowNanos: flows.NowNanos}
	for entry, flow := range flows.Entries() {
		for _, i := range asked[*flow] {
			s, stats := &standings[i], flows.Stats(entry, flow)
			if entry.Kind() == 0 {
				s.InAccount, s.ByTotal = true, entry.ByTotal()
			}
			// A flow that an override has just named has its counters in its entry until its next packet.
			if stats.Matched.Packets > 0 && entry.Terms()&table.Member == 0 {
				s.FlowStats = stats
				m, err := terms.meter(entry.Copy(flows.Keyed.EntryShift), flow, &questions[i].Limit)
				if err != nil {
					return nil, err
				}
				s.Left = unitsLeft(m, flows.NowNanos)
			}
		}
	}
	return standings, nil
}

// A termsFinder finds the limits of one rule's flows. It reads the overrides only if it has to.
type termsFinder struct {
	d         *Datapath
	rule      *compile.Rule
	owners    []table.Owner
	nowNanos  uint64
	overrides *compile.Overrides
	groups    map[uint32]uint32
}

// meter returns the copy of an entry as the flow's next packet would find it.
func (t *termsFinder) meter(entry *table.Entry, flow *policer.Flow, limit *compile.Limit) (*meter.Meter, error) {
	m, limits := &meter.Meter{Rule: t.rule, Limit: limit}, t.d.compiled.Limits
	m.Bind(entry)
	id := entry.LimitID()
	if m.Clean(t.nowNanos) || int(id) >= len(limits) || limits[id].Units == 0 {
		return m, nil
	}
	if entry.Terms() == t.d.compiled.Epoch && limits[id].SameAs(limit) {
		return m, nil
	}
	found, err := t.find(flow)
	if err != nil {
		return nil, err
	}
	if found.Kind == compile.Limiting && int(found.LimitID) < len(limits) {
		m.CatchUp(limits, found.LimitID, found.EndedNanos, t.nowNanos)
		id = found.LimitID
	}
	if !m.Clean(t.nowNanos) && !limits[id].SameAs(limit) {
		m.Convert(&limits[id], t.nowNanos)
	}
	return m, nil
}

func (t *termsFinder) find(flow *policer.Flow) (compile.Finding, error) {
	if !t.rule.HasOverrides {
		return compile.Finding{Kind: compile.Limiting, LimitID: t.rule.LimitID}, nil
	}
	if t.overrides == nil {
		overrides, err := t.d.readOverrides()
		if err != nil {
			return compile.Finding{}, err
		}
		t.overrides, t.groups = &overrides, overrides.GroupLimits(t.rule, t.d.compiled.Limits)
	}
	if flow.Group == "" {
		key, _ := t.rule.Key.Cover(flow)
		return t.overrides.Search(t.rule, &key, t.nowNanos), nil
	}
	if id, limited := t.groups[uint32(slices.Index(t.owners, table.Owner(flow.Group))+1)]; limited {
		return compile.Finding{Kind: compile.Limiting, LimitID: id}, nil
	}
	return compile.Finding{}, nil
}

func unitsLeft(m *meter.Meter, nowNanos uint64) uint64 {
	return uint64(sort.Search(int(m.Limit.Allowance), func(units int) bool {
		waitNanos, admitted := m.Ask(nowNanos, uint64(units)+1)
		return !admitted || waitNanos > 0 && m.Rule.Algorithm == compile.TokenBucket
	}))
}
