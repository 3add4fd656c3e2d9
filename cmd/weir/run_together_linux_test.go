//go:build !guest

package main_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// expectTeams waits until exactly these are attached, each as "interface+interface:first rule".
func (h *host) expectTeams(want ...string) {
	h.t.Helper()
	var got []string
	defer func() {
		if h.t.Failed() {
			h.t.Log("last seen:", got)
		}
	}()
	h.eventually(fmt.Sprint("attachments ", want), func() bool {
		got = nil
		err := h.Host.Do(func() error {
			all, err := loader.List()
			for _, a := range all {
				names, _ := a.Interfaces()
				if p, err := a.Policy(); err == nil {
					got = append(got, strings.Join(names, "+")+":"+p.Rules[0].Name)
				}
				_ = a.Close()
			}
			return err
		})
		return err == nil && fmt.Sprint(got) == fmt.Sprint(want)
	})
}

func TestRunKeepsInterfacesTogether(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	h.save("policy.yaml", tenPackets("first"))
	const line = runPolicy + "--together 'eth*'"
	d := h.start(line)
	h.expectDelivered("192.0.2.1", 10)
	h.addLink("eth2")
	h.expectTeams("eth0+eth1+eth2:first")
	h.expectMetric(`weir_together_info{direction="ingress",interface="eth2",together="eth*"}`, 1)
	h.expectMetric(`weir_attached{direction="ingress",interface="eth1"}`, 1)
	drops := 0.0
	for series, value := range h.scrape() {
		if strings.HasPrefix(series, "weir_packets_total") && strings.Contains(series, "drop") {
			drops += value
		}
	}
	if drops != 40 {
		t.Errorf("the metrics count %v drops in all, want 40", drops)
	}

	h.save("policy.yaml", tenPackets("first")+"  - {name: second, per: all, rate: 1gbit}\n")
	h.expectMetric(`weir_rule_evictions_total{direction="ingress",interface="eth*",rule="second"}`, 0)
	h.renameLink("eth1", "other")
	h.sh("weir detach eth2")
	h.expectTeams("eth0+eth2:first")

	// The next process finds the team, although the first interface that it selects is not in it.
	d.stop(os.Kill)
	h.sh("weir detach eth0")
	h.renameLink("other", "eth1")
	d = h.start(line)
	h.expectTeams("eth0+eth1+eth2:first")
	h.expectDelivered("192.0.2.1", 0)
	d.stop(syscall.SIGTERM)
	h.expectTeams()
}

func TestRunKeepsATeamsCountersAndBansWhileItHasNoInterface(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "--together 'eth*'")
	h.expectDelivered("192.0.2.1", 10)
	h.sh("weir ban eth0 192.0.2.2")
	h.must(d.cmd.Process.Signal(syscall.SIGHUP)) // The service looks at once, and not in 5 s.
	d.expectLog("msg=reloaded", 1)
	h.deleteLink("eth0")
	d.expectLog("interface gone", 1)
	h.addLink("eth1")
	h.expectMetric(`weir_attached{direction="ingress",interface="eth1"}`, 1)
	h.expectMetric(`weir_packets_total{direction="ingress",interface="eth*",verdict="drop"}`, 40)
	h.expectOutput("weir bans eth1", "192.0.2.2")
}

func TestRunFinishesAChangeThatReachedOnlySome(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	h.save("policy.yaml", tenPackets("first"))
	h.start(runPolicy + "--together --hook xdp 'eth*'")
	// This asks the kernel, because a weir command would finish the change itself.
	programOn := func(name string) ebpf.ProgramID {
		link, err := h.Host.Netlink.LinkByName(name)
		h.must(err)
		return ebpf.ProgramID(link.Attrs().Xdp.ProgId)
	}
	before := programOn("eth0")
	old, err := ebpf.NewProgramFromID(before)
	h.must(err)
	defer old.Close()
	h.sh("weir set eth1 first --burst 20")
	h.must(h.Host.Do(func() error { return netlink.LinkSetXdpFd(h.Host.Link, old.FD()) }))
	h.eventually("one program on both", func() bool { return programOn("eth0") == programOn("eth1") })
	if programOn("eth0") == before {
		t.Error("both went back to the program before the change")
	}
	h.expectDelivered("192.0.2.1", 20)
}

func TestRunNamesAnInterfaceThatCannotJoin(t *testing.T) {
	h := newHost(t)
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 9000))
	h.addLink("eth1")
	d := h.start("weir run --together 'eth*' --per src --rate 1mbit --burst 2kB --metrics " + metricsAddress)
	d.expectLog(`msg="policy refused" interface=eth0`, 1)
	h.expectTeams("eth1:default")
	h.expectMetric(`weir_attached{direction="ingress",interface="eth0"}`, 0)
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 1500))
	h.expectTeams("eth0+eth1:default")
	d.stop(syscall.SIGTERM)

	out, status := h.try("timeout 60 weir run --together 'eth*' --egress --per src --rate 1mbit --action delay")
	if status != 1 || !strings.Contains(out, "fq") {
		t.Errorf("when none can join: exit status %d\n%s", status, out)
	}
}

func TestRunTakesBackTheMembersWhoseMTUHasGrown(t *testing.T) {
	h := newHost(t)
	setMTU := func(name string) { h.must(h.Host.Netlink.LinkSetMTU(h.link(name), 9000)) }
	h.addLink("eth1")
	h.addLink("eth2")
	setMTU("eth2")
	const line = "weir run --together 'eth*' --per src --rate 1mbit --burst 2kB " + withState
	h.start(line).stop(syscall.SIGTERM)
	setMTU("eth0")
	setMTU("eth1")
	d := h.start(line)
	d.expectLog("kind=mtu", 2)
	d.expectLog(`msg="policy refused" interface=eth2`, 1)
	h.expectTeams("eth0+eth1:default")
	h.sh("weir detach eth1")
	h.expectTeams("eth0+eth1:default")
}

func TestAnInterfaceBringsItsBansToATeam(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	h.sh(`for dev in eth0 eth1; do weir attach $dev --per src --rate 1mbit; done
		weir ban eth0 192.0.2.1 --owner jail --until 2100-01-01T00:00:00Z; weir ban eth0 192.0.2.2; weir ban eth1 192.0.2.1 192.0.2.3
		weir attach eth1 eth0 --together --per src --rate 1mbit`)
	h.expectOutput("weir bans eth0", "192.0.2.1 # cli, jail\n192.0.2.2\n192.0.2.3\n")
	h.expectDelivered("192.0.2.2", 0)
	h.sh("weir unban eth0 192.0.2.1 --owner cli")
	h.expectOutput("weir bans eth1", "192.0.2.1 until 2100-01-01T00:00:00Z # jail\n")
}

func TestRunSplitsAndMergesTeamsAsTheHostFileSays(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	h.addLink("eth2")
	const all, one = "interfaces: eth*, policy: a.yaml, together: true", "interfaces: eth2, policy: b.yaml, together: true"
	h.saveHost(all)
	h.start(runHost)
	h.expectDelivered("192.0.2.1", 10)
	h.saveHost(one, all)
	h.expectTeams("eth0+eth1:a", "eth2:b")
	h.saveHost("interfaces: e*, policy: a.yaml, together: true")
	h.expectTeams("eth0+eth1+eth2:a")
	h.saveHost("interfaces: [eth0, eth1], policy: a.yaml, together: true", one)
	h.expectTeams("eth0+eth1:a", "eth2:b")
	h.saveHost("interfaces: eth*, policy: b.yaml")
	h.expectTeams("eth0:b", "eth1:b", "eth2:b")
}

func TestRunPolicesANewInterfaceBeforeAReloadOfManyEnds(t *testing.T) {
	const many = 10
	for flag, policed := range map[string]string{"": "msg=attached interface=vmnew", "--together": "msg=joined interface=vmnew"} {
		t.Run("flag"+flag, func(t *testing.T) {
			h := newHost(t)
			for i := range many {
				h.addLink(fmt.Sprint("vm", i))
			}
			policy := func(rule string) string { return tenPackets(rule) + "    max-flows: 64\n" }
			h.save("policy.yaml", policy("first"))
			d := h.start(runPolicy + "'vm*' " + flag)

			// Holding the lock of one interface keeps the reload from ending, however fast the machine is.
			held, release := make(chan struct{}), make(chan struct{})
			defer close(release)
			var last *loader.Attachment
			h.must(h.Host.Do(func() (err error) { last, err = loader.Open(fmt.Sprint("vm", many-1), loader.Ingress); return err }))
			go func() {
				defer last.Close()
				_ = last.Update(func(*policer.Policy) error { close(held); <-release; return os.ErrClosed })
			}()
			<-held
			h.save("policy.yaml", policy("second"))
			d.expectLog("msg=changed", 1)
			h.addLink("vmnew")
			d.expectLog(policed, 1)
			if strings.Contains(d.log(), "msg=reloaded") {
				t.Error("the reload has ended, so the test shows nothing")
			}
			release <- struct{}{}
			h.expectOutput("weir show vm9", "second")
			h.expectOutput("weir show vmnew", "second")
		})
	}
}
