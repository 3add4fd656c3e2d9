//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

func measureLibrary(b *bench) error {
	for _, measure := range []func(*bench) error{measureJudge, measureReplay, measureLimiter} {
		if err := measure(b); err != nil {
			return err
		}
	}
	return nil
}

// udpTraffic is 60-byte frames from random sources, a million a second.
type udpTraffic struct {
	sources int
	random  *rand.Rand
	packet  policer.Packet
}

func newUDPTraffic(sources int) *udpTraffic {
	frame := make([]byte, 60)
	copy(frame[12:], []byte{
		0x08, 0x00,
		0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0, 198, 51, 100, 1,
		0x9c, 0x40, 0, 53, 0, 26,
	})
	return &udpTraffic{sources, rand.New(rand.NewPCG(1, 2)), policer.Packet{Time: time.Unix(1735689600, 0), Data: frame}}
}

// next returns a packet that is good until the next call.
func (t *udpTraffic) next() *policer.Packet {
	const sourceOffset = 26
	binary.BigEndian.PutUint32(t.packet.Data[sourceOffset:], 10<<24|t.random.Uint32N(uint32(t.sources)))
	t.packet.Time = t.packet.Time.Add(time.Microsecond)
	return &t.packet
}

// halvingPolicy gives each source of udpTraffic half of what it offers, so that verdicts are hard to predict.
func halvingPolicy(sources int) (*policer.Policy, error) {
	return policer.Parse(fmt.Appendf(nil, "rules: [{name: sources, per: src, rate: 500000/%ds, burst: 2}]", sources))
}

// checkPoliced fails unless the engine saw every packet, and both passed and dropped some.
func checkPoliced(engine *userspace.Engine, packets int) error {
	stats, err := engine.Stats()
	if err == nil && (stats.Total.Packets != uint64(packets) || stats.Passed.Packets == 0 || stats.Dropped.Packets == 0) {
		err = fmt.Errorf("of %d packets the engine passed %d and dropped %d", packets, stats.Passed.Packets, stats.Dropped.Packets)
	}
	return err
}

// allocated returns what the whole process allocates while f runs.
func allocated(f func()) (objects, bytes uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs, after.TotalAlloc - before.TotalAlloc
}

// leastAllocations takes the least of some runs of f, since the runtime allocates now and then too.
func leastAllocations(f func()) float64 {
	least := ^uint64(0)
	for range 3 {
		objects, _ := allocated(f)
		least = min(least, objects)
	}
	return float64(least)
}

func measureJudge(b *bench) error {
	packets := size(b, 1<<20, 1<<12)
	table := figures.NewTable(0, "sources", "ns a packet", "allocations")
	for _, sources := range size(b, []int{1, defaultMaxFlows}, []int{256}) {
		policy, err := halvingPolicy(sources)
		if err != nil {
			return err
		}
		engine, err := userspace.New(policy)
		if err != nil {
			return err
		}
		traffic, costs := newUDPTraffic(sources), make(samples, 0, 3)
		allocations := leastAllocations(func() {
			start := time.Now()
			for range packets {
				_, _ = engine.Judge(*traffic.next()) // checkPoliced would miss a packet that failed.
			}
			costs = append(costs, float64(time.Since(start))/float64(packets))
		})
		if err := checkPoliced(engine, len(costs)*packets); err != nil {
			return err
		}
		table.Add(figures.Count(uint64(sources)), fixed(costs.median(), 0), plain(allocations))
		b.atMost(fmt.Sprintf("Engine.Judge, %s: allocations", figures.Counted(uint64(sources), "source")), allocations, 0)
	}
	b.show(fmt.Sprintf("Engine.Judge on %s, the making of each included", figures.Counted(uint64(packets), "packet")), table)
	return nil
}
