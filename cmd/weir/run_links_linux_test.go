//go:build !guest

package main_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

func (h *host) link(name string) netlink.Link {
	h.t.Helper()
	link, err := h.Host.Netlink.LinkByName(name)
	h.must(err)
	return link
}

func TestRunLeavesAloneTheEndOfAPairThatMovesAway(t *testing.T) {
	for _, flag := range []string{"", "--together"} {
		t.Run("flag"+flag, func(t *testing.T) {
			h := newHost(t)
			d := h.start("weir run 'veth*' --per interface --rate 10pps --max-flows 64 --metrics " + metricsAddress + " " + flag)
			h.must(testnet.AddVeth(h.Host.Namespace, "vethstays", h.Host.Namespace, "vethmoves"))
			// Once a later interface is policed, the service has seen the pair.
			h.addLink("vethlater")
			h.expectTeams("vethlater:default")
			h.deleteLink("vethlater")

			h.must(h.Host.Netlink.LinkSetNsFd(h.link("vethmoves"), h.Peer.FD()))
			h.must(h.Host.Netlink.LinkSetUp(h.link("vethstays")))
			h.expectTeams("vethstays:default")
			h.must(h.Peer.Do(func() error {
				if all, err := loader.List(); err != nil || len(all) > 0 {
					return fmt.Errorf("the other namespace has %d attachments (%w)", len(all), err)
				}
				return nil
			}))

			// Once an interface has been up, a move can only be reported.
			h.deleteLink("vethstays")
			h.must(testnet.AddVeth(h.Host.Namespace, "vethup", h.Host.Namespace, "vethdown"))
			h.must(h.Host.Netlink.LinkSetUp(h.link("vethup")))
			h.expectTeams("vethup:default")
			h.expectMetric(`weir_attached{direction="ingress",interface="vethup"}`, 1)
			h.must(h.Host.Netlink.LinkSetNsFd(h.link("vethup"), h.Peer.FD()))
			d.expectLog("moved to another network namespace", 1)
		})
	}
}

func TestRunTakesAnAlternativeName(t *testing.T) {
	const alternative = "enp0s20f0u1u2u3c2"
	for name, line := range map[string]string{
		"apart": runPolicy + alternative, "together": runPolicy + "--together " + alternative, "host file": runHost,
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.must(h.Host.Netlink.LinkAddAltName(h.Host.Link, alternative))
			h.save("policy.yaml", tenPackets("a"))
			h.saveHost("interfaces: "+alternative+", policy: a.yaml", "interfaces: eth*, policy: b.yaml")
			d := h.start(line)
			h.expectTeams("eth0:a")
			h.expectDelivered("192.0.2.1", 10)
			_, missing := h.scrape()[`weir_attached{direction="ingress",interface="`+alternative+`"}`]
			if missing || strings.Contains(d.log(), "no such interface") {
				t.Error("the alternative name counts as an interface that is missing")
			}
		})
	}
}

func TestRunTellsTheProgramOfARename(t *testing.T) {
	for _, flag := range []string{"", "--together"} {
		t.Run("flag"+flag, func(t *testing.T) {
			h := newHost(t)
			h.save("policy.yaml", "rules: [{name: users, per: interface, rate: 1gbit, "+
				"overrides: [{flow: interface=ethbarred, block: true}]}]")
			d := h.start(runPolicy + "'eth*' " + flag)
			h.expectDelivered("192.0.2.1", 50)
			// No weir command may run from here on, since each would tell the program itself.
			h.must(h.Host.Netlink.LinkSetName(h.Host.Link, "ethbarred"))
			d.expectLog("msg=renamed", 1)
			sender, receiver := h.sender("192.0.2.1"), h.receiver("192.0.2.1")
			defer sender.Close()
			defer receiver.Close()
			h.eventually("the override to hold", func() bool {
				h.must(sender.Send(1))
				got, err := receiver.Drain()
				return err == nil && len(got) == 0
			})
		})
	}
}

func TestReloadThatOneInterfaceLacksIsLoggedAsThat(t *testing.T) {
	for _, flag := range []string{"", "--together"} {
		t.Run("flag"+flag, func(t *testing.T) {
			h := newHost(t)
			h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 9000))
			h.addLink("eth1")
			h.save("policy.yaml", "rules: [{name: first, per: src, rate: 1mbit, burst: 2kB}]")
			d := h.start(runPolicy + "'eth*' " + flag)
			h.save("policy.yaml", "rules: [{name: second, per: src, rate: 1mbit, burst: 2kB}]")
			d.expectLog(`msg="reloaded, but not on every interface" error="eth0`, 1)
			h.expectTeams("eth1:second")
			if strings.Contains(d.log(), "reload failed") {
				t.Error("the log says that the reload failed")
			}
		})
	}
}
