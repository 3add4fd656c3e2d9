//go:build !guest

package main_test

import (
	"strings"
	"syscall"
	"testing"
)

const runHost = "weir run -c etc/weir.yaml --metrics " + metricsAddress + " "

// saveHost writes etc/weir.yaml. Beside it, a.yaml and b.yaml have one rule each, of the same name.
func (h *host) saveHost(items ...string) {
	h.t.Helper()
	if _, missing := h.try("test -d etc"); missing != 0 {
		h.sh("mkdir etc")
		h.save("etc/a.yaml", tenPackets("a"))
		h.save("etc/b.yaml", tenPackets("b"))
	}
	h.save("etc/weir.yaml", "attach:\n  - {"+strings.Join(items, "}\n  - {")+"}\n")
}

func TestRunServesAHostFile(t *testing.T) {
	h := newHost(t)
	h.addLink("vm1")
	h.saveHost("interfaces: eth0, policy: a.yaml, hook: xdp", "interfaces: ['*'], policy: b.yaml",
		"interfaces: [vm*], policy: a.yaml, direction: egress")
	d := h.start(runHost)
	h.addLink("vm2")
	h.expectPoliced("eth0:a", "vm1:b", "vm1:a", "vm2:b", "vm2:a")
	h.expectMetric(`weir_attachment_info{direction="ingress",hook="xdp",interface="eth0",monitor="false"}`, 1)
	h.expectMetric(`weir_attached{direction="egress",interface="vm2"}`, 1)

	h.save("etc/a.yaml", "rulez:")
	h.save("etc/b.yaml", tenPackets("c"))
	h.expectPoliced("eth0:a", "vm1:c", "vm1:a", "vm2:c", "vm2:a")
	h.expectMetric(`weir_file_failed{file="etc/a.yaml"}`, 1)
	h.expectMetric(`weir_file_failed{file="etc/b.yaml"}`, 0)
	h.expectMetric("weir_last_reload_successful", 0)
	d.stop(syscall.SIGTERM)
	h.expectPoliced()

	d = h.start(runHost)
	d.expectLog("etc/a.yaml line 1", 1)
	h.expectPoliced("vm1:c", "vm2:c")
	h.expectMetric(`weir_attached{direction="ingress",interface="eth0"}`, 0)
	h.save("etc/a.yaml", tenPackets("mended"))
	h.expectPoliced("eth0:mended", "vm1:c", "vm1:mended", "vm2:c", "vm2:mended")
	h.expectMetric("weir_last_reload_successful", 1)
}

func TestRunReloadsTheHostFile(t *testing.T) {
	h := newHost(t)
	h.addLink("vm1")
	h.saveHost("interfaces: eth0, policy: a.yaml")
	d := h.start(runHost)
	h.expectDelivered("192.0.2.1", 10)
	h.sh("weir set eth0 a --flow 192.0.2.2 --block")

	h.saveHost("interfaces: vm1, policy: b.yaml", "interfaces: eth0, policy: a.yaml, direction: sideways")
	d.expectLog("etc/weir.yaml line 3: direction", 1)
	h.expectMetric("weir_last_reload_successful", 0)
	h.expectPoliced("eth0:a")

	// An item that stays the same keeps even a change by hand.
	h.saveHost("interfaces: vm1, policy: b.yaml", "interfaces: eth0, policy: a.yaml")
	h.expectPoliced("eth0:a", "vm1:b")
	h.expectMetric("weir_last_reload_successful", 1)
	h.expectDelivered("192.0.2.2", 0)

	// An interface keeps its policy until its new item has one, and then keeps its flows and live changes.
	h.saveHost("interfaces: eth*, policy: later.yaml")
	d.expectLog("bad policy", 1)
	h.expectPoliced("eth0:a")
	h.save("etc/later.yaml", tenPackets("a"))
	d.expectLog("msg=adopted", 1)
	h.expectDelivered("192.0.2.1", 0)
	h.expectDelivered("192.0.2.2", 0)
	h.expectDelivered("192.0.2.3", 10)

	h.saveHost("interfaces: eth*, policy: later.yaml, hook: xdp")
	h.expectMetric(`weir_attachment_info{direction="ingress",hook="xdp",interface="eth0",monitor="false"}`, 1)
}

func TestHostFileThatCannotStartSaysWhy(t *testing.T) {
	h := newHost(t)
	h.saveHost("interfaces: eth0, policy: missing.yaml")
	for line, cause := range map[string]string{
		"run -c etc/weir.yaml":            `cannot read "etc/missing.yaml"`,
		"check -c etc/weir.yaml":          `cannot read "etc/missing.yaml"`,
		"run -c etc/a.yaml":               "etc/a.yaml line 1: this is a policy",
		"run -c etc":                      "must be a plain file",
		"run -c etc/weir.yaml eth0":       "cannot be combined with interfaces",
		"run -c etc/weir.yaml --together": "cannot be combined with --together",
		"check -c etc/weir.yaml --block":  "cannot be combined with --block",
	} {
		if out, status := h.try("timeout 60 weir " + line); status != 2 || !strings.Contains(out, cause) {
			t.Errorf("%s: exit status %d, want 2 and %q:\n%s", line, status, cause, out)
		}
	}
}
