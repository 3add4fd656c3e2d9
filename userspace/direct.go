package userspace

import (
	"bytes"

	"github.com/weir/weir/internal/direct"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/policer"
)

func init() {
	direct.Unwrap = func(engine policer.Engine) direct.Engine {
		if e, ok := engine.(*Engine); ok {
			return &directEngine{engine: e}
		}
		return nil
	}
}

// A directEngine serves one replay.
type directEngine struct {
	engine   *Engine
	expected []expected
	// sum keeps the compiler from dropping the reads.
	sum uint8
	// crowded says that the flows outgrow a core's cache. It is looked at every so many batches.
	crowded bool
	batches uint8
}

// An expected flow is one that a packet of the next batch belongs to.
type expected struct {
	place
	flows *table.Table
}

func (e *directEngine) Judge(p *policer.Packet, info *packet.Info, d *policer.Decision) error {
	e.engine.judgeParsed(info, p.Time, d)
	return nil
}

// Expect reads the memory that the packets' flows hash to. Go has no prefetch, but a processor
// overlaps the cache misses of a loop that does nothing else.
func (e *directEngine) Expect(packets []*packet.Info) {
	e.engine.mu.Lock()
	defer e.engine.mu.Unlock()
	if e.batches++; e.batches == 1 {
		e.crowded = e.engine.estimateFlows() > cachedFlows
	}
	if !e.crowded {
		return
	}
	program, next := e.engine.program, e.expected[:0]
	var key table.Key
	for _, p := range packets {
		rules := program.Classifier.Match(p)
		for index := rules.Pop(); index >= 0; index = rules.Pop() {
			if rule := &program.Rules[index]; rule.Sets > 0 {
				rule.Key.Make(&key, p)
				next = append(next, expected{placeOf(&key, rule, &program.Seed), &e.engine.flows[index].Keyed})
			}
		}
	}
	var sum uint8
	for _, x := range next {
		sum += x.flows.Header(x.set).Tags[0] + x.flows.Slot(x.set+x.home).Offered
	}
	// A flow that is not at home is most likely in the first way with its tag.
	for _, x := range next {
		way := max(bytes.IndexByte(x.flows.Header(x.set).Tags[:], x.tag), 0)
		sum += x.flows.Slot(x.set + way).Offered
	}
	e.expected, e.sum = next, sum
}

// cachedFlows is about how many flows stay in the cache, so that looking ahead only costs.
const cachedFlows = 4096

// estimateFlows counts the flows in the first few sets of each table.
func (e *Engine) estimateFlows() (flows int) {
	for index := range e.program.Rules {
		sets := int(e.program.Rules[index].Sets)
		sample := min(sets, 16)
		for set := range sample {
			tags := e.flows[index].Keyed.Header(set << table.WayBits).Tags[:]
			flows += (len(tags) - bytes.Count(tags, []byte{0})) * sets / sample
		}
	}
	return flows
}
