package loader

import (
	"context"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/policer"
)

func TestARaisedMTUIsReportedAndStopsNoOtherChange(t *testing.T) {
	const small = "name: small, per: src, rate: 1mbit, burst: 3000B, max-flows: 64"
	for name, devs := range map[string][]string{"alone": {testnet.Device}, "together": {testnet.Device, "two"}} {
		t.Run(name, func(t *testing.T) {
			each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
				r.addWire("two")
				attach := func() *Attachment {
					if len(devs) == 1 {
						return r.attach(small)
					}
					return r.together(small, devs...)
				}
				a := attach()
				r.warned(a)
				r.check(r.Host.Netlink.LinkSetMTU(r.Host.Link, 9000))
				r.warned(a, "mtu")
				r.noted(attach(), "MTU 9000")

				r.check(a.Ban(policer.Ban{Prefix: netip.MustParsePrefix("10.0.0.1/32")}))
				for _, source := range []string{"10.0.0.2", "10.0.0.3"} {
					r.check(a.UpdateOverrides(map[string][]string{"small": {source}}, blocking(source)))
				}
				equal(r, "stopped", r.through("10.0.0.1", 1)+r.through("10.0.0.3", 1), 0)
				ctx, cancel := context.WithCancel(r.Context())
				cancel()
				_, err := a.Capture(ctx, CaptureOptions{}, func(CapturedPacket) error { return nil })
				r.check(err)

				r.refused(a.Update(become("name: small, per: src, rate: 1mbit, burst: 2000B")), "MTU 9000")
				r.refused(a.Update(become(small, "name: more, per: dst, rate: 1mbit, burst: 4000B")), `"more"`, "MTU 9000")
				r.check(r.Host.Netlink.LinkSetMTU(r.addWire("jumbo").link, 9000))
				r.refused(a.Join("jumbo"), "MTU 9000")
				r.check(a.Update(become("name: small, per: src, rate: 1mbit, burst: 9000B")))
				r.warned(a)
			})
		})
	}
}

func TestTheWarningOfAnMTUFollowsChangesInPlace(t *testing.T) {
	const rule = "name: a, per: src, rate: 1mbit, burst: 20kB, max-flows: 64, overrides: [{flow: 10.0.0.1, burst: "
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach(rule + "10kB}]")
		id := r.programID(a)
		r.check(a.Update(become(rule + "3kB}]")))
		r.check(r.Host.Netlink.LinkSetMTU(r.Host.Link, 9000))
		r.warned(a, "mtu")
		r.check(a.Update(become(rule + "10kB}]")))
		r.warned(a)
		equal(r, "the program", r.programID(a), id)
	})
}

func TestPacketsThatMaySkipTheHookAreReported(t *testing.T) {
	each(t, []place{atIngress, atEgress}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		r.warned(a)
		r.addWire(ciliumDevice)
		if r.direction == Egress {
			r.warned(a, "redirected")
		} else {
			r.warned(a)
		}
		// Few kernels have netkit.
		equal(r, "warnings on netkit",
			len(warningsOfRedirects(&device{Device: &hooks.Device{Link: new(netlink.Netkit)}}, r.direction, nil)), 1)
	})
}

func TestAnAlternativeNameIsItsInterface(t *testing.T) {
	const rule = "name: pods, per: interface, rate: 1/day, burst: 3, max-flows: 64, overrides: "
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		one, two := r.addWire("one"), r.addWire("two")
		r.check(r.Host.Netlink.LinkAddAltName(one.link, "enp1s0"))
		r.check(r.Host.Netlink.LinkAddAltName(two.link, "enp2s0"))
		a := r.together(rule+"[{flow: enp1s0, burst: 6}, {flow: enp3s0, burst: 8}]", "enp1s0", "enp2s0")
		equal(r, "under an override from the file", r.passes(a, one, 9), 6)
		r.check(a.Reset("pods", policer.Flow{Fields: policer.PerInterface, Interface: "enp1s0"}))
		equal(r, "after a reset", r.passes(a, one, 9), 6)
		r.check(a.UpdateOverrides(map[string][]string{"pods": {"enp2s0"}}, blocking("enp2s0")))
		equal(r, "under a block", r.passes(a, two, 9), 0)
		three := r.addWire("three")
		r.check(r.Host.Netlink.LinkAddAltName(three.link, "enp3s0"))
		r.check(a.Join("three"))
		equal(r, "on one that came after its override", r.passes(a, three, 9), 8)
		r.refused(a.Update(become(rule+"[{flow: enp1s0, burst: 6}, {flow: one, burst: 7}]")), "twice", "alternative name")
	})
}
