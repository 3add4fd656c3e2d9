//go:build linux

package main

import (
	"fmt"
	"net/netip"

	"github.com/weir/weir/policer"
)

// A policyMaker gives the policy that holds a workload's sources to its allowance.
type policyMaker func(workload) (*policer.Policy, error)

// inYAML takes rules as the items of a YAML list.
func inYAML(rules func(workload) string) policyMaker {
	return func(w workload) (*policer.Policy, error) { return policer.Parse([]byte(policyText(rules(w)))) }
}

func policyText(rules string) string { return "rules: [" + rules + "]" }

// perSource is the plain policy, which the others are measured against.
func perSource(w workload) string { return "{name: sources, " + w.bucketRule("src") + "}" }

// ample is the allowance of every rule that sources share. It is never used up, so that each
// source's first packet passes and gets the source an entry, even in a run over the rate.
var ample = conformingAtXDP

func ampleRule(name, keys string) string {
	return fmt.Sprintf("{name: %s, %s, rate: %s, burst: %d}", name, keys, ample.rate(), ample.burst)
}

// The edge policy exempts this network and blocks these UDP source ports. The benchmark sends from neither.
const (
	edgeExemptPrefix = "192.0.2.0/24"
	edgeBlockedPorts = "1900, 11211"
)

// edgeRules guard a site's uplink. Each of the benchmark's packets meets the last three.
func edgeRules(w workload) string {
	return "{name: own, match: {src: " + edgeExemptPrefix + "}, exempt: true}, " +
		"{name: reflectors, match: {proto: udp, sport: [" + edgeBlockedPorts + "]}, block: true}, " +
		"{name: sources, match: {proto: udp}, " + w.bucketRule("src") + "}, " +
		ampleRule("networks", "match: {proto: udp}, per: src, prefix4: 24") + ", " +
		ampleRule("link", "per: all")
}

const subscriberPlans = 3

// subscriberPolicy is an ISP's: each source shares an allowance with an IPv6 /56, on one of three plans.
func subscriberPolicy(w workload) (*policer.Policy, error) {
	// The rule's own terms give the opposite verdict, so a packet that missed its group would fail the run.
	strangers := w
	strangers.allowance = ample
	if w.passes {
		strangers.allowance = overRate
	}
	policy, err := policer.Parse([]byte(policyText(
		"{name: subscribers, prefix6: 56, " + strangers.bucketRule("src") + "}, " + ampleRule("link", "per: all"))))
	if err != nil {
		return nil, err
	}
	rates, err := w.planRates(subscriberPlans)
	if err != nil {
		return nil, err
	}
	for i := range w.sources() {
		delegated := netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(i >> 16), byte(i >> 8), byte(i)})
		policy.Rules[0].Overrides = append(policy.Rules[0].Overrides, policer.Override{
			Flows: sourceFlows(netip.PrefixFrom(address(firstSource|uint32(i)), 32), netip.PrefixFrom(delegated, 56)),
			Rate:  rates[i%len(rates)],
			Burst: policer.Burst{Packets: uint64(w.burst)},
			Group: fmt.Sprint("account", i),
		})
	}
	return policy, nil
}

func sourceFlows(sources ...netip.Prefix) (flows []policer.Flow) {
	for _, source := range sources {
		flows = append(flows, policer.Flow{Fields: policer.PerSrc, Src: source})
	}
	return flows
}

func (a allowance) planRates(plans int) (rates []policer.Rate, err error) {
	rates = make([]policer.Rate, plans)
	for n := range rates {
		if rates[n], err = policer.ParseRate(a.plan(n).rate()); err != nil {
			return nil, err
		}
	}
	return rates, nil
}
