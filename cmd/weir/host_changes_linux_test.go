//go:build !guest

package main_test

import (
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestTimesHoldFromAnotherTimeNamespace(t *testing.T) {
	const ahead = "unshare --time --fork --monotonic 86400 --boottime 86400 "
	h := newHost(t)
	h.sh(ahead + "weir attach eth0 --per src --rate 1/h --burst 5 --max-flows 64")
	h.sh("weir ban eth0 192.0.2.9 --for 1h")
	h.expectDelivered("192.0.2.3", 5)
	h.sh(ahead + "weir ban eth0 192.0.2.1 --for 1s")
	h.sh(ahead + "weir set eth0 default --flow 192.0.2.2 --block --for 1s")
	time.Sleep(2 * time.Second) // --for rounds up to a whole second.
	h.expectDelivered("192.0.2.1", 5)
	h.expectDelivered("192.0.2.2", 5)
	if out := h.sh(ahead + "weir bans eth0"); !strings.HasPrefix(out, "192.0.2.9") || strings.Contains(out, "192.0.2.1") {
		t.Errorf("the bans are:\n%s", out)
	}
	if out := h.sh(ahead + "weir explain eth0 192.0.2.3 --json"); !strings.Contains(out, `"allowance_left": 0`) {
		t.Errorf("a flow that has used its burst:\n%s", out)
	}
}

func TestCommandsTakeAnAlternativeName(t *testing.T) {
	h := newHost(t)
	h.must(h.Host.Netlink.LinkAddAltName(h.Host.Link, "enp3s0"))
	h.sh("weir attach enp3s0 eth0 --per interface --rate 1/h --burst 5 --max-flows 64")
	h.sh("weir set enp3s0 default --flow interface=enp3s0 --block")
	h.expectDelivered("192.0.2.1", 0)
	h.sh("weir unset enp3s0 default --flow enp3s0")
	h.expectDelivered("192.0.2.1", 5)
	for line, says := range map[string]string{
		"weir flows enp3s0 --flow interface=enp3s0": "eth0",
		"weir inspect enp3s0 --for 1s":              "eth0 ingress",
		"weir status enp3s0":                        "eth0 ingress",
	} {
		if out, _ := h.try(line); !strings.Contains(out, says) {
			t.Errorf("%s does not say %q:\n%s", line, says, out)
		}
	}
	if out := h.sh("weir status eth0 enp3s0"); strings.Count(out, "eth0 ingress") != 1 {
		t.Errorf("both names give:\n%s", out)
	}
}

func TestRunStartsAgainAfterTheMTUWasRaised(t *testing.T) {
	for name, line := range map[string]string{"alone": "weir run eth0", "together": "weir run --together 'eth*'"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			line += " --keep --per src --rate 1mbit --burst 3000B --max-flows 64"
			first := h.start(line)
			first.expectLog("msg=attached", 1)
			h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 9000))
			first.stop(syscall.SIGTERM)
			h.start(line).expectLog("msg=adopted", 1)
			if out := h.sh("weir status eth0"); !strings.Contains(out, "the MTU has outgrown the policy") {
				t.Errorf("%s: the status is:\n%s", line, out)
			}
		})
	}
}
