//go:build guest

package loader

import (
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/guest"
	"github.com/weir/weir/internal/dev/testnet"
)

// takeCard moves one of the guest's cards into a namespace of its own. It goes by the card's
// address, so that outside the guest it finds nothing to touch.
func (r *rig) takeCard(mac, addr string) testnet.End {
	links, err := netlink.LinkList()
	r.check(err)
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == mac })
	if i < 0 {
		r.Fatalf("no card has the address %s", mac)
	}
	end := testnet.End{Addr4: netip.MustParseAddr(addr)}
	end.Namespace, err = testnet.NewNamespace()
	r.check(err)
	r.Cleanup(end.Close)
	r.check(netlink.LinkSetNsFd(links[i], end.FD()))
	card, err := end.Netlink.LinkByName(links[i].Attrs().Name)
	r.check(err)
	r.check(end.Netlink.LinkSetName(card, testnet.Device))
	end.Link, err = end.Netlink.LinkByName(testnet.Device)
	r.check(err)
	return end
}

// throughCards is like through, but allows for qemu carrying packets in its own time: it waits
// for one more, from a source that is within its limit.
func (r *rig) throughCards(source string, packets int) int {
	r.Helper()
	r.check(r.sender(source, 9).Send(packets))
	r.check(r.sender(light, 9).Send(1))
	arrived := 0
	for start := time.Now(); time.Since(start) < time.Minute; {
		counts := r.arrived()
		arrived += counts[netip.MustParseAddr(source)]
		if counts[netip.MustParseAddr(light)] > 0 {
			return arrived
		}
	}
	r.Fatal("the link carries nothing")
	return 0
}

func TestBothHooksPoliceAVirtioCard(t *testing.T) {
	r := &rig{T: t}
	r.Pair = &testnet.Pair{Host: r.takeCard(guest.Cables[2][0], "10.0.0.1"), Peer: r.takeCard(guest.Cables[2][1], "10.0.0.2")}
	r.check(r.Connect(testnet.Options{}))
	for _, c := range []struct {
		place place
		want  Hook
		note  string
	}{
		{place{hook: Auto}, TC, "the virtio_net driver also has XDP"},
		{place{hook: XDP}, XDP, "on the virtio_net driver, attaching or detaching at XDP pauses"},
		{place{hook: Auto, direction: Egress}, TC, ""},
	} {
		r.place, r.from, r.to = c.place, &r.Peer, &r.Host
		if r.direction == Egress {
			r.from, r.to = r.to, r.from
		}
		t.Run(c.want.String()+"-"+r.direction.String(), func(t *testing.T) {
			r := &rig{T: t, Pair: r.Pair, place: r.place, from: r.from, to: r.to}
			r.sink = r.receiver(r.to.Addr4, 9)
			a := r.attach(tenEach)
			r.noted(a, c.note)
			equal(r, "hook", r.hookOf(a), c.want)
			equal(r, "the driver has an XDP program", r.link(testnet.Device).Attrs().Xdp.Attached, c.want == XDP)
			equal(r, "packets through", r.throughCards(heavy, 25), 10)
			r.attach(tenEach, plenty)
			equal(r, "packets through after a change", r.throughCards(heavy, 5), 0)
			equal(r, "dropped", r.stats(a).Dropped, packets(20, 100))
			r.check(a.Detach())
			equal(r, "packets through after detach", r.throughCards(heavy, 25), 25)
		})
	}
}

func (r *rig) shell(line string) {
	r.Helper()
	var out strings.Builder
	cmd := exec.Command("sh", "-ec", line)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := r.Host.Run(cmd); err != nil {
		r.Fatalf("%s: %v: %s", line, err, &out)
	}
}

// follow runs the command that ends a message.
func (r *rig) follow(advice string) {
	r.Helper()
	_, line, found := strings.Cut(advice, " with: ")
	if !found {
		r.Fatalf("%q has no command", advice)
	}
	r.Log(line)
	// The guest's shell would prefer its own, smaller tc.
	tc, err := exec.LookPath("tc")
	r.check(err)
	r.shell("tc() { " + tc + ` "$@"; }; ` + line)
}

func TestTheAdviceForFQWorksAsPrintedAndItsLossIsReported(t *testing.T) {
	// With more than nine queues, the classes' numbers have letters.
	for dev, queues := range map[string]int{"single": 1, "multi": 12} {
		t.Run(dev, func(t *testing.T) {
			r := newRig(t, atEgress, testnet.Options{})
			tun := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: dev}, Mode: netlink.TUNTAP_MODE_TUN,
				Queues: queues, NonPersist: true, Flags: netlink.TUNTAP_NO_PI}
			if queues > 1 {
				tun.Flags |= netlink.TUNTAP_MULTI_QUEUE
			}
			r.check(r.Host.Do(func() error { return netlink.LinkAdd(tun) }))
			for _, queue := range tun.Fds {
				r.Cleanup(func() { _ = queue.Close() })
			}
			r.check(r.Host.Netlink.LinkSetUp(tun))
			attach := func(rate string) (*Attachment, error) {
				return r.tryAttach(dev, policyOf("name: r, per: src, max-flows: 64, action: delay, rate: "+rate), r.options())
			}

			_, err := attach("10pps")
			r.refused(err, "needs the fq qdisc")
			r.follow(err.Error())
			a, err := attach("5000pps")
			r.check(err)
			r.noted(a, "make room")
			r.follow(a.Notes()[0])
			a, err = attach("5000pps")
			r.check(err)
			r.noted(a, "")
			r.warned(a)
			qdiscs, err := r.Host.Netlink.QdiscList(tun)
			r.check(err)
			leaves := slices.DeleteFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() != "fq" })
			equal(r, "queues with an fq", len(leaves), queues)

			r.check(r.Host.Netlink.QdiscReplace(&netlink.GenericQdisc{
				QdiscAttrs: netlink.QdiscAttrs{LinkIndex: tun.Index, Parent: leaves[0].Attrs().Parent}, QdiscType: "pfifo",
			}))
			r.warned(a, "no_fq")
			again, err := attach("5000pps")
			r.check(err)
			r.noted(again, "needs the fq qdisc")
			r.follow(again.Notes()[0])
			r.warned(a)
		})
	}
}
