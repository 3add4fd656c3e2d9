package loader

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/kernel/datapath"
)

// calmTime is how long a condition must have been absent before it ends, so that it does not flap.
const calmTime = 5 * time.Second

// A conditionKey names a rule's new-flows, or a total.
type conditionKey struct {
	rule, pool string
	isTotal    bool
}

func (k conditionKey) event(now time.Time, ofNewFlows, ofTotal EventKind) Event {
	e := Event{Time: now, Kind: ofNewFlows, Rule: k.rule, Pool: k.pool}
	if k.isTotal {
		e.Kind = ofTotal
	}
	return e
}

// conditions turns readings of the counters into the begins and ends of conditions.
type conditions struct {
	excess map[conditionKey]uint64
	// holding has those that have begun, in that order, and seenAt when each was last seen.
	holding []conditionKey
	seenAt  map[conditionKey]time.Time
}

// update takes the next reading. The first only says where the counters start.
func (c *conditions) update(pressures []datapath.Pressure, now time.Time) (events []Event) {
	before := c.excess
	c.excess = make(map[conditionKey]uint64, len(pressures))
	if before == nil {
		c.seenAt = map[conditionKey]time.Time{}
	}
	for _, p := range pressures {
		key := conditionKey{p.Rule, p.Pool, p.IsTotal}
		c.excess[key] = p.Excess
		if earlier, known := before[key]; !known || p.Excess <= earlier || !p.IsUsedUp {
			continue
		}
		if c.seenAt[key].IsZero() {
			c.holding = append(c.holding, key)
			events = append(events, key.event(now, EventNewFlowsBegin, EventTotalFullBegin))
		}
		c.seenAt[key] = now
	}
	c.holding = slices.DeleteFunc(c.holding, func(key conditionKey) bool {
		if _, exists := c.excess[key]; exists && now.Sub(c.seenAt[key]) < calmTime {
			return false
		}
		delete(c.seenAt, key)
		events = append(events, key.event(now, EventNewFlowsEnd, EventTotalFullEnd))
		return true
	})
	return events
}
