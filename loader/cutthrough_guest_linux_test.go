//go:build guest

package loader

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/guest"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/hooks"
)

// Build machines often lack VLAN filtering.
func TestCutThroughNeverSkipsVLANFiltering(t *testing.T) {
	const set = "ip link set br0 type bridge vlan_filtering "
	newLineRig(t).meets([]obstacle{{words: "VLAN filtering", make: set + "1", remove: set + "0"}})
}

// lineOfCards has a box whose two ports are cards, each with a cable to a host's.
func lineOfCards(t *testing.T) *lineRig {
	r, line := &rig{T: t}, new(testnet.Line)
	line.Home, line.World = r.takeCard(guest.Cables[0][0], "10.0.0.2"), r.takeCard(guest.Cables[1][0], "10.0.0.3")
	line.Box = r.takeCard(guest.Cables[0][1], "10.0.0.1")
	lan, spare := line.Box.Link, r.takeCard(guest.Cables[1][1], "10.0.0.1")
	box := line.Box.Netlink
	r.check(errors.Join(box.LinkSetName(lan, testnet.LAN), spare.Netlink.LinkSetName(spare.Link, testnet.WAN),
		spare.Netlink.LinkSetNsFd(spare.Link, line.Box.FD())))
	var err error
	line.Box.Link, err = line.Box.AddBridge(testnet.Bridge)
	r.check(err)
	for _, name := range []string{testnet.LAN, testnet.WAN} {
		port := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
		r.check(errors.Join(box.LinkSetMaster(port, line.Box.Link), box.LinkSetUp(port)))
	}
	for _, end := range []*testnet.End{&line.Home, &line.World, &line.Box} {
		end.Addr6 = netip.AddrFrom16([16]byte{0: 0xfd, 15: end.Addr4.As4()[3]})
		r.check(errors.Join(end.Netlink.LinkSetUp(end.Link), end.TakeAddresses()))
	}
	return rigOn(t, line)
}

func TestCutThroughBetweenTwoVirtioCards(t *testing.T) {
	r := lineOfCards(t)
	// The driver sends redirected frames only while it has a program of its own.
	lan := r.cut(testnet.LAN, letAll)
	r.noted(lan, "only while wan has an XDP program")
	r.warned(lan, "cut_through")
	r.goes(lan, "by the bridge")
	wan := r.cut(testnet.WAN, letAll)
	r.carriesEverything(lan, wan)

	r.check(wan.Detach())
	r.goes(lan, "by the bridge")
	r.carries(&r.World, &r.Home, r.Home.Addr4, 50)
	r.cut(testnet.WAN, letAll)
	r.goes(lan, "straight")

	// Nothing here can fill a card's ring, so this only shows that its count of refusals is found.
	index := r.link(testnet.WAN).Attrs().Index
	r.check(r.Box.Do(func() error {
		card, err := hooks.ReadDevice(index)
		if err != nil {
			return err
		}
		counters, err := card.Counters()
		_, hasTotal := counters["tx_xdp_tx_drops"]
		if _, hasQueue := counters["tx_queue_0_xdp_tx_drops"]; hasQueue == hasTotal {
			r.Errorf("the card's counters are %v", counters)
		}
		return err
	}))
}
