//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// A variant is a richer policy than perSource, and the most that it may cost beside that.
type variant struct {
	entry
	bound float64
}

// scatteredSources spreads 65,536 sources over 64 prefixes, so that no search always goes one way.
const scatteredSources = 0x3f0003ff

func (b *bench) variants() []variant {
	rule := func(name, keys string) variant {
		return variant{weirAtXDP(name, func(w workload) string { return "{name: sources, " + w.rule("src") + ", " + keys + "}" }), 1.5}
	}
	overrides, rules := size(b, 100_000, 1000), size(b, 256, 4)
	return []variant{
		{weirAtXDP("leaky bucket", func(w workload) string {
			return "{name: sources, algorithm: leaky-bucket, " + w.bucketRule("src") + "}"
		}), 1.5},
		rule("fixed window", "algorithm: fixed-window"),
		rule("sliding window", "algorithm: sliding-window"),
		rule("sliding window of 8 slots", "algorithm: sliding-window, slots: 8"),
		{weirAtXDP("token bucket with a match", func(w workload) string {
			return "{name: sources, match: {proto: udp, dport: 9}, " + w.bucketRule("src") + "}"
		}), 1.5},
		{overIPv6(weirAtXDP("IPv6 5-tuple", func(w workload) string { return "{name: flows, " + w.bucketRule("flow") + "}" })), 1.5},
		{weirAtXDP("with an aggregate rule", func(w workload) string {
			return perSource(w) + ", {name: all, per: all, rate: 1000Mpps}"
		}), 1.5},
		{policyAtXDP(figures.Counted(uint64(overrides), "override"), withOverrides(overrides, false)), 1.5},
		{policyAtXDP("as many, each a group", withOverrides(overrides, true)), noBound},
		{weirAtXDP(fmt.Sprintf("%d rules, 10,000 prefixes", rules), func(w workload) string { return amongRules(w, rules, 10_000) }), 2.5},
	}
}

func measureVariants(b *bench) error {
	const base = "token bucket"
	variants, entries := b.variants(), []entry{weirAtXDP(base, perSource)}
	for _, v := range variants {
		entries = append(entries, v.entry)
	}
	table, cells := figures.NewTable(1, "policy", overRate.name, "ratio", conformingAtXDP.name, "ratio"), map[string][]string{}
	for _, a := range []allowance{overRate, conformingAtXDP} {
		w := workload{allowance: a, sourceMask: scatteredSources, tableFlows: defaultMaxFlows}
		costs, err := compete(w, b.xdpSchedule(), entries...)
		if err != nil {
			return err
		}
		for name, cost := range costs {
			cells[name] = append(cells[name], fixed(cost.median(), 0), fixed(cost.times(costs[base]), 2))
		}
		for _, v := range variants {
			if v.bound != noBound {
				b.atMost(fmt.Sprintf("%s, %s: cost against a token bucket", v.name, a.name), costs[v.name].times(costs[base]), v.bound)
			}
		}
	}
	for _, e := range entries {
		table.Add(append([]string{e.name}, cells[e.name]...)...)
	}
	b.show("Other policies at XDP, 65,536 sources: ns a packet", table)
	return nil
}

func overIPv6(e entry) entry {
	return entry{e.name, func(r *race) (contender, error) {
		r.ipv6 = true
		defer func() { r.ipv6 = false }()
		return e.enter(r)
	}}
}

func address(a uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(a >> 24), byte(a >> 16), byte(a >> 8), byte(a)})
}

// withOverrides gives each of the scattered sources an override, and then addresses that do not send.
func withOverrides(count int, inGroups bool) policyMaker {
	return func(w workload) (*policer.Policy, error) {
		policy, err := overriding(w, count, func(i uint32) uint32 { return i&0xfc00<<14 | i&0x3ff | i&^0xffff })
		if err != nil || !inGroups {
			return policy, err
		}
		for i := range policy.Rules[0].Overrides {
			policy.Rules[0].Overrides[i].Group = fmt.Sprint("g", i)
		}
		return policy, nil
	}
}

// eachOverridden gives an override to every source of a contiguous range, up to a million.
func eachOverridden(w workload) (*policer.Policy, error) {
	const mostOverrides = 1_000_000
	return overriding(w, min(w.sources(), mostOverrides), func(i uint32) uint32 { return i })
}

// overriding returns the plain policy with so many overrides, on eight plans. sourceBits says how the ith one's
// address differs from the first source.
func overriding(w workload, count int, sourceBits func(i uint32) uint32) (*policer.Policy, error) {
	policy, err := inYAML(perSource)(w)
	if err != nil {
		return nil, err
	}
	rates, err := w.planRates(8)
	if err != nil {
		return nil, err
	}
	for i := range count {
		source := netip.PrefixFrom(address(firstSource|sourceBits(uint32(i))), 32)
		override := policer.Override{Flows: sourceFlows(source), Rate: rates[i%len(rates)]}
		policy.Rules[0].Overrides = append(policy.Rules[0].Overrides, override)
	}
	return policy, nil
}

// amongRules puts the rule that matches last, and the other rules' prefixes between its own.
func amongRules(w workload, rules, prefixes int) string {
	const own = 64
	lists := make([][]string, rules)
	for i := range uint32(prefixes) {
		rule := rules - 1
		if i >= own {
			rule = int(i) % (rules - 1)
		}
		lists[rule] = append(lists[rule], netip.PrefixFrom(address(firstSource|i%own<<24|i/own<<16), 22).String())
	}
	var text strings.Builder
	for i, list := range lists {
		if i < rules-1 {
			fmt.Fprintf(&text, "{name: other%d, per: src, rate: 1/day, max-flows: 1024, ", i)
		} else {
			fmt.Fprintf(&text, "{name: sources, %s, ", w.bucketRule("src"))
		}
		fmt.Fprintf(&text, "match: {src: [%s]}}, ", strings.Join(list, ", "))
	}
	return text.String()
}
