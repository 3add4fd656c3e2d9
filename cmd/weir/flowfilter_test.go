package main

import (
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

func TestFlowNamesFindTheirGroups(t *testing.T) {
	p, err := policer.Parse([]byte(`rules:
- {name: a, per: src, prefix6: 56, rate: 1pps, overrides: [{flow: [192.0.2.7, "2001:db8:1::1"], group: one},
    {flow: 198.51.100.0/24, group: net}, {flow: 198.51.100.9, rate: 5pps}, {flow: 198.51.100.8, block: true, covers: true}]}
- {name: b, per: [dst, dport], rate: 1pps, overrides: [{flow: "dst=203.0.113.1,dport=53", group: dns}]}
- {name: c, per: interface, rate: 1pps, overrides: [{flow: veth7, group: pods}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"192.0.2.0/24": "one", "::ffff:192.0.2.7": "one", "192.0.2.8": "", "2001:db8:1:1::/64": "one", "dst=192.0.2.7": "",
		"198.51.100.8": "net", "198.51.100.9": "", "198.51.100.8/31": "net", "0.0.0.0/0": "one net dns",
		"dst=203.0.113.0/24,dport=53": "dns", "dst=203.0.113.1,dport=54": "", "interface=veth7": "pods", "net": "net",
	} {
		patterns, err := parsePatterns(name)
		if err != nil {
			t.Fatal(err)
		}
		filter := newFlowFilter(patterns, p.Rules...)
		var found []string
		for _, r := range p.Rules {
			for _, o := range r.Overrides {
				if o.Group != "" && filter.takes(policer.FlowStats{Rule: r.Name, Flow: policer.Flow{Group: o.Group}}) {
					found = append(found, o.Group)
				}
			}
		}
		if got := strings.Join(found, " "); got != want {
			t.Errorf("--flow %s finds %q, want %q", name, got, want)
		}
	}
}
