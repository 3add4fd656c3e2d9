package main_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

const runPolicy = "weir run -f policy.yaml --metrics " + metricsAddress + " "

// tenPackets lets each source send ten packets in the time of a test.
func tenPackets(rule string) string {
	return "rules:\n  - name: " + rule + "\n    per: src\n    rate: 1/day\n    burst: 10\n"
}

// These tests depend on the kernel, so they also run on the oldest one, in the guest.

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
	h.suspend(d.cmd.Process)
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

func TestRunReloadsWhenAnyOfItsFilesChanges(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "eth0")

	h.save("policy.yaml", tenPackets("second")+"    match: {src: '@sources.txt'}\n    overrides-file: plans.csv\n")
	d.expectLog("reload failed", 1)
	h.eventually("status to warn", func() bool { return strings.Contains(h.sh("weir status eth0"), "the last good policy runs") })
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
