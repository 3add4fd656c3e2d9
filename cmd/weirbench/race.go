//go:build linux

package main

import (
	"fmt"
	"slices"
)

// A contender is a policer under a workload, or a baseline in a policer's place.
type contender struct {
	name string
	// send returns the cost of a packet in nanoseconds. Sources are random unless inOrder.
	send func(packets int, inOrder bool) (float64, error)
	// passed counts the packets that it has let through.
	passed func() (uint64, error)
	// passes says whether it should let packets through.
	passes bool
}

// A race sets contenders up, measures them side by side, and takes them down.
type race struct {
	workload
	contenders []contender
	cleanups   []func()
	// cores is how many will send for the contender that is being set up. Zero is one.
	cores int
}

// An entry sets one contender up.
type entry struct {
	name  string
	enter func(*race) (contender, error)
}

// A schedule says how long a race is.
type schedule struct{ rounds, slicePackets int }

// compete returns each entry's samples, by name.
func compete(w workload, s schedule, entries ...entry) (map[string]samples, error) {
	r := &race{workload: w}
	defer r.close()
	for _, e := range entries {
		c, err := e.enter(r)
		if err != nil {
			return nil, fmt.Errorf("set up %s: %w", e.name, err)
		}
		c.name = e.name
		r.contenders = append(r.contenders, c)
	}
	costs := map[string]samples{}
	return costs, onCore(0, func() error { return r.run(s, costs) })
}

func (r *race) atEnd(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *race) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}

func (r *race) run(s schedule, costs map[string]samples) (err error) {
	samplers, before := make([]sampler, len(r.contenders)), make([]uint64, len(r.contenders))
	for i, c := range r.contenders {
		samplers[i] = func() (float64, error) { return c.send(s.slicePackets, false) }
		// Every source gets its entry or, in a flood, the table fills.
		if _, err := c.send(min(r.sources(), 4*r.tableFlows), true); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		if before[i], err = c.passed(); err != nil {
			return err
		}
	}
	all, err := interleave(s.rounds, samplers...)
	if err != nil {
		return err
	}
	for i, c := range r.contenders {
		costs[c.name] = all[i]
		if err := c.checkPoliced(before[i], uint64(s.rounds*s.slicePackets)); err != nil {
			return fmt.Errorf("%s, %s: %w", c.name, r.workload, err)
		}
	}
	return nil
}

// checkPoliced allows one packet in a thousand to go the other way, as a table may forget that share of its flows.
func (c *contender) checkPoliced(before, sent uint64) error {
	after, err := c.passed()
	if err != nil {
		return err
	}
	passed := after - before
	if before == 0 || c.passes && passed < sent-sent/1000 || !c.passes && passed > sent/1000 {
		return fmt.Errorf("it did not police: it passed %d packets while warming up, then %d of %d", before, passed, sent)
	}
	return nil
}
