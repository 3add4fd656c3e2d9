package selector

import (
	"net"
	"strings"
	"testing"
)

func TestSelects(t *testing.T) {
	for _, c := range []struct {
		args, name string
		want       bool
	}{
		{"eth0", "eth0", true},
		{"eth0", "eth01", false},
		{"eth0 veth*", "veth", true},
		{"eth?", "eth0.7", false},
		{"eth[0-3]", "eth3", true},
		{"eth[!0]", "eth0", false},
		{"eth[!0]", "eth1", true},
		{"*", "wg0", true},
		{"*", "lo", false},
		{"* lo", "lo", true},
	} {
		patterns, err := Parse(strings.Fields(c.args))
		if err != nil {
			t.Fatal(err)
		}
		link := net.Interface{Name: c.name}
		if c.name == "lo" {
			link.Flags = net.FlagLoopback
		}
		if got := patterns.Selects(link); got != c.want {
			t.Errorf("%s selects %s: %v, want %v", c.args, c.name, got, c.want)
		}
	}
}

func TestPatternsThatCanMatchNothingAreRefused(t *testing.T) {
	for _, arg := range []string{"", "eth0,eth1", "eth0 eth1", "/etc/weir/policy.yaml", "eth[0", "eth*[", "a-name-that-is-too-long"} {
		if _, err := Parse([]string{arg}); err == nil {
			t.Errorf("%q was accepted", arg)
		}
	}
}
