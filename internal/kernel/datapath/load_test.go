//go:build linux

package datapath

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// Rules that between them reach every branch that a policy can switch on.
var verifiedRules = []string{
	"per: src, rate: 10mbit",
	"per: all, rate: 10pps, action: ecn",
	"per: flow, rate: 3/s, start: empty, action: delay, match: {src: 10.0.0.0/8, dst: '2001:db8::/32', proto: udp, dport: 53, " +
		"sport: 1, vlan: 2, has-dscp: 4}",
	"per: src, rate: 3/s, algorithm: leaky-bucket, action: delay, overrides: [{flow: 10.0.0.0/8, group: a, rate: 5/s}, {flow: " +
		"10.0.0.1, block: true}]",
	"per: dst, rate: 10mbit, algorithm: fixed-window, action: dscp=cs1",
	"per: [src, dport], rate: 10mbit, algorithm: sliding-window, action: mark=1",
	"per: src, rate: 10mbit, algorithm: sliding-window, slots: 16, action: count, overrides: [{flow: 10.0.0.0/8, group: a}]",
	"block: true, match: {length: 60-99, ttl: 1, tcp-flags: ack, payload: ['0:01', '9:0102030405060708090a'], not: {src: " +
		"10.0.0.0/8, icmp-type: 8}}",
	"per: src, rate: 3/s, new-flows: 7/s, penalty: 1min, penalty-after: 3, conform: dscp=af11, overrides: [{flow: 10.0.0.0/8, group: a}]",
	"per: dst, total: 10mbit, share: by-rate, fair-connections: true, pools: [{name: p, total: 3mbit}], " +
		"overrides: [{flow: 10.0.0.0/8, group: a, pool: p, guarantee: 1mbit}]",
	"per: interface, rate: 10mbit, overrides: [{flow: veth7, rate: 22mbit}]",
	"per: [dst, dport, interface], rate: 3/s",
	"exempt: true, match: {syn: true}",
	"block: true",
}

func policyOf(t *testing.T, rules ...string) *policer.Policy {
	t.Helper()
	var text strings.Builder
	// Policies with an even number of rules cover the other way to judge fragments.
	fmt.Fprintf(&text, "fragments: %s\nrules:\n", []string{"together", "apart"}[len(rules)%2])
	for i, rule := range rules {
		fmt.Fprintf(&text, "- {name: r%d, %s}\n", i, rule)
	}
	policy, err := policer.Parse([]byte(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// Test runs take other paths than attached programs do, and so does a CPU that needs barriers.
func TestVerifierAcceptsEveryTarget(t *testing.T) {
	testnet.RequireRoot(t)
	policies := [][]string{verifiedRules[:1], verifiedRules, slices.Concat(verifiedRules, verifiedRules)}
	for i := range verifiedRules {
		policies = append(policies, []string{verifiedRules[i], verifiedRules[(i+1)%len(verifiedRules)]})
	}
	targets := []Target{{XDP: true}, {Egress: true}, {NoEthernet: true}, {XDP: true, NoEthernet: true}}
	for i, rules := range policies {
		for j, target := range targets {
			if testing.Short() && i > 2 && j != i%len(targets) {
				continue
			}
			target.Fences = j%2 == 1
			closeAndCheckMaps(t, loadInLanes(t, policyOf(t, rules...), target, nil, compile.Lanes))
		}
	}
}
