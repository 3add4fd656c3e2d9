//go:build linux

package datapath

import (
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func TestAStandingCountsWhatAnIdleFlowHasEarnedSinceAChange(t *testing.T) {
	for name, keys := range map[string]func(rate string) string{
		"192.0.2.1": func(rate string) string { return "rate: " + rate },
		"group=shop": func(rate string) string {
			return "rate: 9/s, overrides: [{flow: 192.0.2.1, group: shop, rate: " + rate + "}]"
		},
		"src=192.0.2.1": func(rate string) string { return "rate: 9/s, overrides: [{flow: 192.0.2.0/24, rate: " + rate + "}]" },
	} {
		r, next := startRunner(t, "per: src, burst: 10, "+keys("1/day")), policyOf(t, "per: src, burst: 10, "+keys("1/min"))
		for range 10 {
			if _, err := r.Judge(policer.Packet{Time: time.Unix(1, 0), Data: udpFrame}); err != nil {
				t.Fatal(err)
			}
		}
		if err := r.Update(func(p *policer.Policy) error { *p = *next; return nil }); err != nil {
			t.Fatal(err)
		}
		r.nowNanos += uint64(4 * time.Minute)
		flow, err := next.Rules[0].ParseFlow("192.0.2.1")
		if err != nil {
			t.Fatal(err)
		}
		inquiry := r.running.Inquire(0, next.Rules[0])
		terms, err := inquiry.Terms(flow, false)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := inquiry.Standing(flow, &terms); err != nil || got.Left != 4 {
			t.Errorf("%s: got %+v and %v, want 4 packets left", name, got, err)
		}
	}
}
