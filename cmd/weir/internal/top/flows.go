package top

import (
	"hash/maphash"
	"time"

	"github.com/weir/weir/cmd/weir/internal/flowrank"
	"github.com/weir/weir/policer"
)

// worstKept is more flows than a tall terminal has rows for.
const worstKept = 100

// A scan is one look at an engine's policy and tables.
type scan struct {
	rules   []policer.Rule
	monitor bool
	// measured is false for the first scan, which has nothing to compare with.
	measured bool
	sending  uint64
	worst    []flowLoad
	err      error
}

type flowLoad struct {
	rule string
	flow policer.Flow
	load load
}

type flowKey struct {
	rule string
	flow policer.Flow
}

var flowSeed = maphash.MakeSeed()

// A flowMeter ranks flows by what they sent between two scans. It knows a flow by a hash,
// which is a tenth of the name's size and gives the garbage collector nothing to follow.
type flowMeter struct {
	at              time.Time
	before, current map[uint64]reading
}

func (m *flowMeter) scan(engine Engine, at time.Time) scan {
	policy, err := engine.Policy()
	if err != nil {
		return scan{err: err}
	}
	found := scan{monitor: policy.Monitor, measured: !m.at.IsZero()}
	for _, rule := range policy.Rules {
		rule.Match, rule.Overrides = policer.Match{}, nil // These may run to a million entries.
		found.rules = append(found.rules, rule)
	}

	if m.current == nil {
		m.current = make(map[uint64]reading, len(m.before))
	}
	clear(m.current)
	ranking := flowrank.New(worstKept)
	found.err = engine.Flows("", func(flow policer.FlowStats) error {
		id := maphash.Comparable(flowSeed, flowKey{flow.Rule, flow.Flow})
		now := reading{flow.Matched, flow.Exceeded}
		m.current[id] = now
		sent := now.since(m.before[id])
		if !found.measured || sent.offered.Packets == 0 {
			return nil
		}
		found.sending++
		flow.Matched, flow.Exceeded = sent.offered, sent.excess
		return ranking.Add(flow)
	})
	if found.err != nil {
		return found
	}
	for _, flow := range ranking.Sorted() {
		found.worst = append(found.worst, flowLoad{flow.Rule, flow.Flow, reading{flow.Matched, flow.Exceeded}.over(at.Sub(m.at))})
	}
	m.at, m.before, m.current = at, m.current, m.before
	return found
}
