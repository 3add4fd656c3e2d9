//go:build !guest

package main_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
)

func TestReloadLogsWhatItChangedAndWhatItEnded(t *testing.T) {
	h := newHost(t)
	const ended = "    overrides: [{flow: 192.0.2.7, block: true, until: 2020-01-01T00:00:00Z}]\n"
	h.save("policy.yaml", tenPackets("clients")+ended)
	d := h.start(runPolicy + "eth0")
	h.sh("weir set eth0 clients --burst 20; weir set eth0 clients --flow 192.0.2.1 --block")
	h.save("policy.yaml", strings.Replace(tenPackets("clients"), "10", "20", 1)+ended)
	d.expectLog("msg=reloaded", 1)
	for text, want := range map[string]int{
		`msg=changed change="rule clients: burst 10`: 1,
		"msg=changed":  1,
		`msg="ended a`: 1,
		`msg="ended a live change" interface=eth0 change="set clients --burst 20`: 1,
		`msg="undid a`: 0,
	} {
		if got := strings.Count(d.log(), text); got != want {
			t.Errorf("%s is in the log %d times, want %d", text, got, want)
		}
	}
}

func TestRunNoticesAFilterAhead(t *testing.T) {
	h := newHost(t)
	d := h.start("weir run eth0 --egress --per dst --rate 1mbit --metrics " + metricsAddress)
	expect := func(value float64, logged string) {
		t.Helper()
		h.expectMetric(warningSeries("egress", "filter_ahead"), value)
		d.expectLog(logged+" interface=eth0 kind=filter_ahead", 1)
	}

	accept := asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: accept})
	h.must(err)
	defer program.Close()
	var ahead link.Link
	h.must(h.Host.Do(func() (err error) {
		ahead, err = link.AttachTCX(link.TCXOptions{
			Interface: h.Host.Link.Attrs().Index, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head(),
		})
		return err
	}))
	expect(1, `msg="may not police as the policy file says"`)

	h.must(ahead.Close())
	expect(0, `msg="warning over"`)
}

func TestSecondRunOnAnInterfaceIsRefused(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	first := h.start(runPolicy + "eth0 'vm*'")
	h.addLink("eth1")
	out, status := h.try("timeout 60 weir run 'eth*' --block")
	pid := fmt.Sprintf("another weir run serves it, pid %d (", first.cmd.Process.Pid)
	if status != 1 || !strings.Contains(out, pid+`"weir run -f policy.yaml`) {
		t.Errorf("exit status %d\n%s", status, out)
	}
	h.expectPoliced("eth0:first")
	h.start("weir run eth0 --egress --block").stop(syscall.SIGTERM)

	// An interface that comes later goes to one of them, and to the other when that has gone.
	second := h.start("weir run 'vm*' --block")
	h.suspend(second.cmd.Process)
	h.addLink("vm1")
	h.expectPoliced("eth0:first", "vm1:first")
	h.must(second.cmd.Process.Signal(syscall.SIGCONT))
	second.expectLog(pid, 1)
	h.expectPoliced("eth0:first", "vm1:first")
	first.stop(syscall.SIGKILL)
	h.expectPoliced("eth0:first", "vm1:default")
}

func TestEscapeByteInAnInterfaceNameReachesNeitherLogNorMetrics(t *testing.T) {
	h := newHost(t)
	h.addLink("vm\x1b[2J")
	d := h.start("weir run 'vm*' --block --metrics " + metricsAddress)
	h.expectMetric(`weir_attached{direction="ingress",interface="\"vm\\x1b[2J\""}`, 1)
	if log := d.log(); strings.Contains(log, "\x1b") || !strings.Contains(log, `interface="vm\x1b[2J"`) {
		t.Errorf("the log is %q", log)
	}
}

func TestRunWarnsWhenAChangeByHandEndsThePolicing(t *testing.T) {
	for args, text := range map[string]string{
		"-f empty.yaml":            `rule "clients" does not run`,
		"-f policy.yaml --monitor": "the rules only monitor",
	} {
		t.Run(args, func(t *testing.T) {
			h := newHost(t)
			h.save("policy.yaml", tenPackets("clients"))
			h.save("empty.yaml", "rules: []")
			d := h.start(runPolicy + "eth0")
			h.expectMetric(warningSeries("ingress", "not_enforced"), 0)
			h.sh("weir attach eth0 " + args)
			h.wake()
			h.expectMetric(warningSeries("ingress", "not_enforced"), 1)
			d.expectLog("kind=not_enforced", 1)
			h.expectOutput("weir status", text)

			h.must(d.cmd.Process.Signal(syscall.SIGHUP))
			h.expectMetric(warningSeries("ingress", "not_enforced"), 0)
			if out := h.sh("weir status"); strings.Contains(out, "warning") {
				t.Errorf("after a reload, the status is\n%s", out)
			}
		})
	}
}
