package loader

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/layers"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestAnEngineJudgesAndChanges(t *testing.T) {
	each(t, []place{atXDP, atIngress}, testnet.Options{}, func(r *rig) {
		_, err := NewEngine(policyOf(tenEach), Auto)
		r.refused(err, "xdp or tc")
		engine, err := NewEngine(policyOf(tenEach), r.hook)
		r.check(err)
		defer engine.Close()
		passed := func() (n int) {
			for range 25 {
				d, err := engine.Judge(policer.Packet{Time: time.Unix(1e9, 0), Data: r.frame(0, layers.IPProtocolUDP, 72)})
				r.check(err)
				if d.Forwarded() {
					n++
				}
			}
			return n
		}
		equal(r, "passed", passed(), 10)
		refusal := errors.New("no")
		equal(r, "the callback's error", engine.Update(func(*policer.Policy) error { return refusal }), refusal)
		r.check(errors.Join(engine.Update(setKey("burst", "5")), engine.Reset("")))
		equal(r, "passed after a change and a reset", passed(), 5)

		stats, errStats := engine.Stats()
		policy, errPolicy := engine.Policy()
		var flows []string
		r.check(errors.Join(errStats, errPolicy, engine.Flows("ten", func(f policer.FlowStats) error {
			flows = append(flows, f.Flow.String())
			return nil
		})))
		equal(r, "passed in all", stats.Passed, packets(15, 100))
		equal(r, "burst", policy.Rules[0].Burst.Packets, 5)
		equal(r, "flows", strings.Join(flows, " "), "src="+heavy)
	})
}
