package top

import (
	"fmt"
	"testing"

	"github.com/weir/weir/policer"
)

func TestPoolsRankByTheirExcessNow(t *testing.T) {
	m, engine := open(policer.Rule{Name: "dns"})
	engine.count(0, 0)
	for i := range uint64(10_000) {
		engine.stats.Pools = append(engine.stats.Pools,
			policer.PoolStats{Rule: "dns", Name: fmt.Sprint("p", i), Matched: packets(i), Exceeded: packets(i),
				SharePerSecond: 25, Full: true})
	}
	refresh(m, engine, 0)
	engine.stats.Pools[7].Matched, engine.stats.Pools[7].Exceeded = packets(7+600), packets(7+200)
	refresh(m, engine, 2)
	expect(t, m, "BUSY FLOW WORST OF 10,000 POOLS dns 300 pps 200 pps 100 pps 25 pps p7 dns 0 pps")
	expect(t, m, "WORST FLOWS")
}
