//go:build linux

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

const limiterBurst = 5

// A lockedMap is the usual way to limit by key in Go. In its favour it is sized in advance, holds
// its lock only for the look-up, and never forgets a key.
type lockedMap[K comparable] struct {
	mu        sync.Mutex
	limiters  map[K]*rate.Limiter
	perSecond rate.Limit
}

func (m *lockedMap[K]) Allow(key K) bool {
	m.mu.Lock()
	limiter := m.limiters[key]
	if limiter == nil {
		limiter = rate.NewLimiter(m.perSecond, limiterBurst)
		m.limiters[key] = limiter
	}
	m.mu.Unlock()
	return limiter.Allow()
}

func measureLimiter(b *bench) error {
	keys := size(b, defaultMaxFlows, 256)
	table := figures.NewTable(2, "key", "requests", "goroutines", "locked map", "Limiter", "map/Limiter", "allocations")
	err := errors.Join(
		measureLimiterBy(b, table, keys, func(i int) uint64 { return uint64(i) }),
		measureLimiterBy(b, table, keys, func(i int) string { return fmt.Sprint("user-", i) }))
	b.show("Limiter.Allow against a locked map of x/time/rate limiters, "+figures.Counted(uint64(keys), "key")+": ns a call", table)
	return err
}

func measureLimiterBy[K comparable](b *bench, table *figures.Table, count int, keyOf func(int) K) error {
	keys := make([]K, count)
	for i := range keys {
		keys[i] = keyOf(i)
	}
	for _, c := range []struct {
		name, rate string
		allowed    bool
	}{{"over the rate", "1/day", false}, {"conforming", "1000Mpps", true}} {
		limit, err := policer.ParseRate(c.rate)
		if err != nil {
			return err
		}
		limiter, err := userspace.NewLimiter[K](policer.Limit{Rate: limit, Burst: policer.Burst{Packets: limiterBurst}})
		if err != nil {
			return err
		}
		units, nanos := limit.Ratio()
		peer := &lockedMap[K]{limiters: make(map[K]*rate.Limiter, count), perSecond: rate.Limit(1e9 * float64(units) / float64(nanos))}
		for range limiterBurst {
			for _, key := range keys {
				limiter.Allow(key)
				peer.Allow(key)
			}
		}
		load := limiterLoad[K]{keys: keys, calls: size(b, 1<<18, 1<<10), allowed: c.allowed}
		allocations := leastAllocations(func() { load.call(limiter.Allow) })
		b.atMost(fmt.Sprintf("Limiter, %T keys, %s: allocations", keys[0], c.name), allocations, 0)
		for goroutines := 1; goroutines <= 2; goroutines++ {
			costs, err := interleave(size(b, 9, 1), load.on(goroutines, peer.Allow), load.on(goroutines, limiter.Allow))
			if err != nil {
				return err
			}
			lead := costs[0].times(costs[1])
			table.Add(fmt.Sprintf("%T", keys[0]), c.name, fmt.Sprint(goroutines),
				fixed(costs[0].median(), 0), fixed(costs[1].median(), 0), fixed(lead, 2), plain(allocations))
			b.atLeast(fmt.Sprintf("Limiter, %T keys, %s, %s: speed against a locked map",
				keys[0], c.name, figures.Counted(uint64(goroutines), "goroutine")), lead, 2)
		}
	}
	return nil
}

// A limiterLoad is so many calls with random keys, which should all be allowed or all refused.
type limiterLoad[K comparable] struct {
	keys    []K
	calls   int
	allowed bool
}

func (l limiterLoad[K]) call(allow func(K) bool) (surprises int64) {
	for range l.calls {
		if allow(l.keys[rand.N(len(l.keys))]) != l.allowed {
			surprises++
		}
	}
	return surprises
}

// on has each goroutine make all the calls, and takes the time until the last has finished.
func (l limiterLoad[K]) on(goroutines int, allow func(K) bool) sampler {
	return func() (float64, error) {
		var callers sync.WaitGroup
		var surprises atomic.Int64
		start := time.Now()
		for range goroutines {
			callers.Go(func() { surprises.Add(l.call(allow)) })
		}
		callers.Wait()
		elapsed, calls := time.Since(start), goroutines*l.calls
		// A Limiter may forget 0.1% of its keys early, and x/time/rate rounds.
		if wrong := surprises.Load(); wrong*100 > int64(calls) {
			return 0, fmt.Errorf("a limiter gave the wrong answer to %d of %d calls", wrong, calls)
		}
		return float64(elapsed) / float64(calls), nil
	}
}
