package selector

import (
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
		{"enp0s20f0u1u2u3c2", "eth0", true},
		{"enp*", "eth0", false},
		{"*", "wg0", true},
		{"*", "lo", false},
		{"* lo", "lo", true},
	} {
		patterns, err := Parse(strings.Fields(c.args))
		if err != nil {
			t.Fatal(err)
		}
		link := Link{Name: c.name, AltNames: []string{"enp0s20f0u1u2u3c2"}, Loopback: c.name == "lo"}
		if got := patterns.Selects(link); got != c.want {
			t.Errorf("%s selects %s: %v, want %v", c.args, c.name, got, c.want)
		}
	}
}

func TestPatternsThatCanMatchNothingAreRefused(t *testing.T) {
	for _, arg := range []string{"", "eth0,eth1", "eth0 eth1", "/etc/weir/policy.yaml", "eth[0", "eth*[", strings.Repeat("a", 128)} {
		if _, err := Parse([]string{arg}); err == nil {
			t.Errorf("%q was accepted", arg)
		}
	}
}
