//go:build !guest

package main_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestRunFollowsAConfigMap(t *testing.T) {
	h := newHost(t)
	h.sh("mkdir ..1 ..2; ln -s ..1 ..data; ln -s ..data/policy.yaml policy.yaml")
	h.save("..1/policy.yaml", tenPackets("first"))
	h.save("..2/policy.yaml", tenPackets("other"))
	h.start(runPolicy + "eth0")
	h.sh("ln -s ..2 ..data_tmp; mv -T ..data_tmp ..data; rm -r ..1")
	h.expectPoliced("eth0:other")
}

func TestRunKeepsTheLastGoodPolicy(t *testing.T) {
	for name, bad := range map[string]string{
		"misspelt":             tenPackets("bad") + "    brust: 3\n",
		"empty":                "",
		"refused by interface": tenPackets("bad") + "    action: delay\n",
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.save("policy.yaml", tenPackets("good"))
			d := h.start(runPolicy + "'eth*'")
			h.save("policy.yaml", bad)
			d.expectLog("reload failed", 1)
			h.addLink("eth1")
			h.expectPoliced("eth0:good", "eth1:good")
			h.expectDelivered("192.0.2.1", 10)
			h.expectMetric("weir_reload_failures_total", 1)
			h.expectMetric("weir_last_reload_successful", 0)

			h.save("policy.yaml", tenPackets("mended"))
			h.expectPoliced("eth0:mended", "eth1:mended")
			h.expectMetric("weir_last_reload_successful", 1)
			h.expectMetric("weir_reloads_total", 2)
		})
	}
}

func TestRunRetriesAnInterfaceThatRefused(t *testing.T) {
	h := newHost(t)
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 9000))
	h.addLink("eth1")
	d := h.start("weir run 'eth*' --per src --rate 1mbit --burst 2kB --metrics " + metricsAddress)
	d.expectLog(`msg="policy refused" interface=eth0`, 1)
	h.expectPoliced("eth1:default")
	h.expectMetric(`weir_attached{direction="ingress",interface="eth0"}`, 0)
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 1500))
	h.expectPoliced("eth0:default", "eth1:default")
}

func TestRunKeepsLiveChangesUntilTheFileChangesTheirKey(t *testing.T) {
	h := newHost(t)
	policy := "rules: [{name: clients, per: src, rate: 1/day, burst: %d, overrides: [{flow: 203.0.113.%d, exempt: true}]}]"
	h.save("policy.yaml", fmt.Sprintf(policy, 10, 1))
	d := h.start(runPolicy + "eth0")
	h.sh("weir set eth0 clients --flow 192.0.2.0/24 --block; weir set eth0 clients --burst 4")
	h.save("policy.yaml", fmt.Sprintf(policy, 10, 2))
	d.expectLog("msg=reloaded", 1)
	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("msg=reloaded", 2)
	h.expectDelivered("192.0.2.1", 0)
	h.expectDelivered("198.51.100.1", 4)

	h.save("policy.yaml", fmt.Sprintf(policy, 7, 2))
	d.expectLog(`msg="ended a live change" interface=eth0 change="set clients --burst 4 --owner cli"`, 1)
	h.expectDelivered("192.0.2.2", 0)
	h.expectDelivered("198.51.100.2", 7)
}

func TestRunTakesOnlyItsDirectionAndListensOnlyWhenAsked(t *testing.T) {
	h := newHost(t)
	h.sh("weir attach eth0 --hook xdp --per src --rate 10pps")
	d := h.start("weir run eth0 --egress --per dst --rate 10pps")
	if all := h.status(); len(all) != 2 || all[1].Direction != "egress" {
		t.Errorf("attached: %+v", all)
	}
	if sockets := h.sh("tail -qn +2 /proc/net/tcp*"); sockets != "" {
		t.Errorf("TCP sockets without --metrics:\n%s", sockets)
	}
	d.stop(syscall.SIGTERM)
	if all := h.status(); len(all) != 1 || all[0].Hook != "xdp" {
		t.Errorf("left: %+v", all)
	}
}

func TestRunThatCannotStartSaysWhyAndChangesNothing(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("running"))
	h.save("bad.yaml", "rulez: []\n")
	h.sh("mkfifo pipe; weir attach eth0 --hook tc -f policy.yaml")
	const rule = " --per src --rate 10pps"
	for _, c := range []struct {
		args, cause string
		status      int
	}{
		{"-f policy.yaml", "name an interface", 2},
		{"eth0,eth1" + rule, "its own argument", 2},
		{"eth0 -f bad.yaml", "rulez", 2},
		{"eth0 -f pipe", "save the policy in a file", 2},
		{"eth0 --metrics 9477" + rule, "HOST:PORT", 2},
		{"eth0 --metrics 192.0.2.99:9477" + rule, "a free address", 1},
		{"eth0 --hook xdp -f policy.yaml", "detach first", 1},
	} {
		out, status := h.try("timeout 60 weir run " + c.args)
		if status != c.status || !strings.Contains(out, c.cause) || strings.Count(out, "\n") != 1 {
			t.Errorf("%s: exit status %d, want %d and one line with %q:\n%s", c.args, status, c.status, c.cause, out)
		}
	}
	h.expectPoliced("eth0:running")
}

func TestRunRaisesNoAlarmForInterfacesDeletedDuringAReload(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "'vm*'")
	for round := 1; round <= 5; round++ {
		h.addLink("vm")
		d.expectLog("msg=attached", round)
		h.sh("weir set vm first --burst 20") // The reload now has a program to load.
		h.must(d.cmd.Process.Signal(syscall.SIGHUP))
		h.deleteLink("vm")
		h.expectMetric("weir_reloads_total", float64(round))
	}
	h.expectMetric("weir_reload_failures_total", 0)
	if log := d.log(); strings.Contains(log, "level=WARN msg=\"cannot") || strings.Contains(log, "level=ERROR") {
		t.Error("the log has a false alarm")
	}
}

func TestRunLogsWhatAListSkips(t *testing.T) {
	h := newHost(t)
	h.save("list.txt", "Scanners\n192.0.2.7\n")
	h.save("policy.yaml", "rules: [{name: listed, match: {src: '@list.txt'}, block: true}]")
	h.start(runPolicy+"eth0").expectLog("list.txt: skipped", 1)
}
