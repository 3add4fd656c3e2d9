package policer

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

func TestAFlowIsNamedByItsInterface(t *testing.T) {
	for per, names := range map[Fields][2]string{
		PerInterface:              {"veth7", "interface=veth7"},
		PerInterface | PerSrc:     {"interface = eth0.10, src=192.0.2.7", "src=192.0.2.7,interface=eth0.10"},
		PerInterface | PerDstPort: {"dport=53,Interface=all", "dport=53,interface=all"},
	} {
		flow, err := Rule{Per: per}.ParseFlow(names[0])
		expect.Equal(t, err, nil)
		expect.Equal(t, flow.String(), names[1])
		var again Flow
		expect.Equal(t, again.UnmarshalText([]byte(names[1])), nil)
		expect.Equal(t, again, flow)
	}
}

func TestMistakesWithInterfacesAreExplained(t *testing.T) {
	for rule, want := range map[string]string{
		"per: [flow, interface]":                                                            "not with both",
		"per: [all, interface]":                                                             "stands alone",
		"per: interface, overrides: [{flow: 'veth*', rate: 2/s}]":                           "without globs",
		"per: interface, overrides: [{flow: veth0123456789ab, rate: 2/s}]":                  "15 bytes",
		"per: interface, overrides: [{flow: interface=, rate: 2/s}]":                        "not the name of one interface",
		"per: src, overrides: [{flow: interface=veth7, rate: 2/s}]":                         "per src",
		"per: interface, overrides: [{flow: a, rate: 2/s}, {flow: interface=a, rate: 3/s}]": "interface=a",
	} {
		if _, err := Parse([]byte("rules: [{name: r, rate: 1/s, " + rule + "}]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", rule, err, want)
		}
	}
}
