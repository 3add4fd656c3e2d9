//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/weir/weir/internal/dev/testnet"
)

// A ruleset is a policy in the terms of nftables. Each is written in nftables' favour: it handles
// IPv4 alone, counts nothing, and stops at the first rule that drops.
type ruleset struct{ declarations, rules []string }

// installNftables puts the rules into the sink's own chain, which spares them a jump.
func installNftables(write func(workload) ruleset) installer {
	return func(r *race, pair *testnet.Pair) error {
		set := write(r.workload)
		script := "table netdev t {\n" + strings.Join(set.declarations, "\n") + "\n}\n"
		for _, rule := range slices.Backward(set.rules) {
			script += "insert rule netdev t c " + rule + "\n"
		}
		nft := exec.Command("nft", "-f", "-")
		nft.Stdin = strings.NewReader(script)
		_, err := outputOnHost(pair, nft)
		return err
	}
}

// dynamicSet gives no element a timeout. The flag only lets it put off the collector.
func (w workload) dynamicSet(name string) string {
	return fmt.Sprintf("set %s { type ipv4_addr; flags dynamic, timeout; gc-interval 1d; size %d; }", name, 2*w.tableFlows)
}

func (a allowance) rateOver() string {
	return fmt.Sprintf("rate over %s burst %d packets", a.rate(), a.burst)
}

func plainInNftables(w workload) ruleset {
	return ruleset{[]string{w.dynamicSet("sources")}, []string{"add @sources { ip saddr limit " + w.rateOver() + " } drop"}}
}

func edgeInNftables(w workload) ruleset {
	return ruleset{
		[]string{w.dynamicSet("sources"), w.dynamicSet("networks")},
		[]string{
			"ip saddr " + edgeExemptPrefix + " accept",
			"udp sport { " + edgeBlockedPorts + " } drop",
			"ip protocol udp add @sources { ip saddr limit " + w.rateOver() + " } drop",
			"ip protocol udp add @networks { ip saddr & 255.255.255.0 limit " + ample.rateOver() + " } drop",
			"limit " + ample.rateOver() + " drop",
		},
	}
}

// subscribersInNftables maps each address to a named limit, which a second map could share with an
// IPv6 prefix. The map's stated size gets it the kernel's fastest hash. Strangers have no rule.
func subscribersInNftables(w workload) ruleset {
	var limits, elements []string
	for i := range w.sources() {
		limits = append(limits, fmt.Sprintf("limit account%d { %s; }", i, w.plan(i%subscriberPlans).rateOver()))
		elements = append(elements, fmt.Sprintf(`%s : "account%d"`, address(firstSource|uint32(i)), i))
	}
	accounts := fmt.Sprintf("map accounts { type ipv4_addr : limit; size %d; elements = { %s }; }", 2*w.sources(), strings.Join(elements, ", "))
	return ruleset{append(limits, accounts), []string{"limit name ip saddr map @accounts drop", "limit " + ample.rateOver() + " drop"}}
}
