package metrics

import "github.com/weir/weir/policer"

// The label pool is empty for a rule's own total.
var (
	byPool = traffic("weir_pool_", "under a total, by outcome.", "interface", "direction", "rule", "pool", "outcome")

	poolLimit = poolRate("weir_pool_limit_", "What the total allows")
	poolShare = poolRate("weir_pool_share_", "What a busy flow of weight 1 now gets under the total")
)

// A rule counts either packets or bytes, so each of its totals has one of the two.
type rateFamilies struct{ packets, bytes family }

func poolRate(prefix, help string) rateFamilies {
	in := func(unit string) family {
		return gauge(prefix+unit+"_per_second", help+", for a rule that counts "+unit+".", "interface", "direction", "rule", "pool")
	}
	return rateFamilies{in("packets"), in("bytes")}
}

func collectPools(s series, pools []policer.PoolStats) {
	for _, pool := range pools {
		s := s.with(pool.Rule, pool.Name)
		s.countOutcomes(byPool, pool.Matched, pool.Exceeded)
		limit, share := poolLimit.packets, poolShare.packets
		if pool.InBytes {
			limit, share = poolLimit.bytes, poolShare.bytes
		}
		s.set(limit, pool.TotalPerSecond)
		s.set(share, pool.SharePerSecond)
	}
}

func (s series) countOutcomes(f trafficFamilies, matched, exceeded policer.Count) {
	s.with("conformed").count(f, policer.Count{Packets: matched.Packets - exceeded.Packets, Bytes: matched.Bytes - exceeded.Bytes})
	s.with("exceeded").count(f, exceeded)
}
