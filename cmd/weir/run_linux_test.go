package main_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const runPolicy = "weir run -f policy.yaml --metrics " + metricsAddress + " "

// tenPackets lets each source send ten packets in the time of a test.
func tenPackets(rule string) string {
	return "rules:\n  - name: " + rule + "\n    per: src\n    rate: 1/day\n    burst: 10\n"
}

func TestRunFollowsInterfaces(t *testing.T) {
	h := newHost(t)
	h.addLink("other")
	h.addLink("vm1")
	d := h.start("weir run 'vm*' 'l*' late --per src --rate 10pps --metrics " + metricsAddress)
	h.expectPoliced("vm1:default")
	h.expectMetric(`weir_attached{direction="ingress",interface="late"}`, 0)

	h.addLink("late")
	h.addLink("vm2")
	h.expectPoliced("vm1:default", "late:default", "vm2:default")
	h.expectMetric(`weir_attached{direction="ingress",interface="late"}`, 1)

	// While it is stopped, the service can see only the outcome: the same name on a new interface.
	h.must(d.cmd.Process.Signal(syscall.SIGSTOP))
	h.deleteLink("vm1")
	h.addLink("vm1")
	h.renameLink("vm2", "gone")
	h.renameLink("late", "vm2")
	h.renameLink("other", "vm3")
	h.must(d.cmd.Process.Signal(syscall.SIGCONT))
	h.expectPoliced("vm3:default", "vm2:default", "vm1:default")

	h.sh("weir detach vm2")
	h.expectPoliced("vm3:default", "vm2:default", "vm1:default")
	d.stop(os.Interrupt)
	h.expectPoliced()
}

func TestRunReloadsWhenAnyOfItsFilesChanges(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "eth0")

	h.save("policy.yaml", tenPackets("second")+"    match: {src: '@sources.txt'}\n    overrides-file: plans.csv\n")
	d.expectLog("reload failed", 1)
	h.save("sources.txt", "192.0.2.1\n")
	d.expectLog("reload failed", 2)
	h.save("plans.csv", "flow,rate,burst\n192.0.2.1,1/day,20\n")
	h.expectPoliced("eth0:second")
	h.expectDelivered("192.0.2.1", 20)
	h.expectDelivered("192.0.2.2", 50)

	h.sh("echo 192.0.2.2 >>sources.txt")
	d.expectLog("msg=reloaded", 2)
	h.expectDelivered("192.0.2.2", 10)
	h.expectDelivered("192.0.2.1", 0)
}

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

func TestRunLeavesSetChangesUntilARealReload(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("clients"))
	d := h.start(runPolicy + "eth0")
	h.sh("weir set eth0 clients --flow 192.0.2.0/24 --block")
	h.save("policy.yaml", "# only a comment is new\n"+tenPackets("clients"))
	d.expectLog("msg=reloaded", 1)
	h.expectDelivered("192.0.2.1", 0)

	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("msg=reloaded", 2)
	h.expectDelivered("192.0.2.2", 10)
}

func TestRunAdoptsFlowsAndCounters(t *testing.T) {
	for name, c := range map[string]struct {
		flags  string
		signal os.Signal
	}{
		"after a crash":  {"--hook xdp", os.Kill},
		"after --keep":   {"--keep", syscall.SIGTERM},
		"after a signal": {"", syscall.SIGUSR2},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.save("policy.yaml", tenPackets("clients"))
			d := h.start(runPolicy + "eth0 " + c.flags)
			h.expectDelivered("192.0.2.1", 10)
			d.stop(c.signal)
			h.expectDelivered("192.0.2.1", 0)

			d = h.start(runPolicy + "eth0")
			d.expectLog("msg=adopted", 1)
			h.expectDelivered("192.0.2.1", 0)
			const eth0 = `{direction="ingress",interface="eth0",`
			h.expectMetric("weir_packets_total"+eth0+`verdict="drop"}`, 140)
			h.expectMetric("weir_rule_bytes_total"+eth0+`outcome="conformed",rule="clients"}`, 1000)
			h.expectMetric("weir_rule_flows"+eth0+`rule="clients"}`, 1)
			h.expectMetric("weir_rule_max_flows"+eth0+`rule="clients"}`, 65536)
			d.stop(syscall.SIGTERM)
			h.expectDelivered("192.0.2.1", 50)
		})
	}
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

func TestRunTellsSystemd(t *testing.T) {
	h := newHost(t)
	path := filepath.Join(h.dir, "n")
	socket, err := net.ListenPacket("unixgram", path)
	h.must(err)
	defer socket.Close()
	h.must(socket.SetDeadline(time.Now().Add(time.Minute)))
	h.env = []string{"NOTIFY_SOCKET=" + path}

	d := h.start("weir run eth0 --per src --rate 10pps")
	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("msg=reloaded", 1)
	d.stop(syscall.SIGTERM)
	for _, want := range []string{"READY=1", "RELOADING=1\nMONOTONIC_USEC=", "READY=1", "STOPPING=1"} {
		message := make([]byte, 100)
		n, _, err := socket.ReadFrom(message)
		if !strings.HasPrefix(string(message), want) {
			t.Fatalf("got %q (%v), want %q", message[:n], err, want)
		}
	}
}

func TestUnitGrantsJustTheCapabilitiesThatRunNeeds(t *testing.T) {
	h := newHost(t)
	if _, err := exec.LookPath("setpriv"); err != nil {
		t.Skip("needs setpriv, from util-linux")
	}
	unit, err := os.ReadFile("../../deploy/systemd/weir.service")
	h.must(err)
	granted := strings.Fields(string(regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindSubmatch(unit)[1]))
	set := strings.ToLower(strings.ReplaceAll(strings.Join(granted, ","), "CAP_", "+"))
	confined := "setpriv --no-new-privs --bounding-set -all," + set

	for _, hook := range []string{"xdp", "tc"} {
		h.save("policy.yaml", tenPackets("first"))
		d := h.start(confined + " " + runPolicy + "eth0 --hook " + hook)
		h.save("policy.yaml", tenPackets("second"))
		h.expectPoliced("eth0:second")
		h.expectDelivered("192.0.2.1", 10)
		h.expectMetric(`weir_rule_flows{direction="ingress",interface="eth0",rule="second"}`, 1)
		d.stop(syscall.SIGTERM)
		h.expectPoliced()
	}
	for _, capability := range granted {
		out, status := h.try(fmt.Sprintf("timeout 60 %s,-%s %s 'none*'", confined, strings.ToLower(capability[len("CAP_"):]), runPolicy))
		if status != 1 || !strings.Contains(out, capability) {
			t.Errorf("without %s: exit status %d\n%s", capability, status, out)
		}
	}
}
