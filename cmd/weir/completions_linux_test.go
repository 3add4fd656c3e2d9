//go:build !guest

package main_test

import (
	"strings"
	"testing"
)

func TestCompletionsNameInterfacesAndRules(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	h.addLink("eth$(true)")
	h.save("policy.yaml", tenPackets("clients"))
	h.sh("weir attach eth0 -f policy.yaml; weir attach eth0 --egress --per all --rate 1mbit")
	for line, want := range map[string]string{
		"attach e":                        "eth0 eth1",
		"attach eth0 ''":                  "lo eth1",
		"top ''":                          "lo eth0 eth1",
		"run eth0 e":                      "eth1",
		"set eth0 ''":                     "clients",
		"set eth0 new --before ''":        "clients",
		"unset eth0 --egress ''":          "default",
		"reset eth0 c":                    "clients",
		"reset eth1 ''":                   "",
		"flows eth0 --rule ''":            "clients",
		"replay -f policy.yaml --rule ''": "clients",
		"attach --rate 1mbit --per src e": "eth0 eth1",
		"attach eth0 --hook x":            "xdp",
	} {
		got, _, _ := strings.Cut(h.sh("weir __complete "+line), ":")
		if got = strings.Join(strings.Fields(got), " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
