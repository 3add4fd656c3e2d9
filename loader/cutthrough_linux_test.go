package loader

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/bpfmap"
	"github.com/weir/weir/internal/kernel/cutthrough"
)

func TestCutThroughPolicesAndMarks(t *testing.T) {
	r := newLineRig(t)
	a := r.cut(testnet.LAN, letAll, "name: drop, match: {src: "+heavy+"}, per: src, rate: 1/day, burst: 10",
		"name: mark, match: {src: "+light+"}, per: src, rate: 1/day, burst: 5, action: dscp=10")
	sink := r.receiver(r.World.Addr4, 9)
	r.goes(a, "straight")
	r.check(errors.Join(r.sender(heavy, 9).Send(25), r.sender(light, 9).Send(25)))
	r.goes(a, "straight")
	got := map[string]int{}
	r.check(sink.Each(func(d testnet.Datagram) { got[fmt.Sprint(d.From.Addr(), " dscp ", d.TOS>>2)]++ }))
	want := map[string]int{heavy + " dscp 0": 10, light + " dscp 0": 5, light + " dscp 10": 20}
	equal(r.rig, "what arrived", fmt.Sprint(got), fmt.Sprint(want))
	equal(r.rig, "cut through", r.cutStats(a), CutThroughStats{Sent: packets(10+10+25+10, 100)})
}

func TestCutThroughTakesOnlyWhatTheBridgeWouldForward(t *testing.T) {
	r := newLineRig(t)
	static, neighbour := []byte{2, 0, 0, 0, 0, 0xa3}, []byte{2, 0, 0, 0, 0, 0xa2}
	r.check(r.Box.Netlink.NeighSet(&netlink.Neigh{
		LinkIndex: r.link(testnet.LAN).Attrs().Index, Family: unix.AF_BRIDGE, State: netlink.NUD_NOARP, Flags: netlink.NTF_MASTER,
		HardwareAddr: static,
	}))
	a, tap := r.cut(testnet.LAN, letAll), r.newTap()
	frame := func(to []byte, rest ...[]byte) []byte {
		return slices.Concat(to, stationAtHome, slices.Concat(rest...))
	}
	pppoe := []byte{0x88, 0x64, 0x11, 0, 0, 1, 0, 48}
	const straight, byBridge, nowhere = "straight", "by the bridge", "nowhere"
	for _, c := range []struct {
		name  string
		frame []byte
		want  string
	}{
		{"IP", frame(stationAbroad, ipv4Frame), straight},
		{"a tag", frame(stationAbroad, []byte{0x81, 0, 0, 7}, ipv4Frame), straight},
		{"two tags", frame(stationAbroad, []byte{0x88, 0xa8, 0, 7, 0x81, 0, 0, 8}, ipv4Frame), straight},
		{"IP in PPPoE", frame(stationAbroad, pppoe, []byte{0, 0x21}, udpPacket), straight},
		{"LCP in PPPoE", frame(stationAbroad, pppoe, []byte{0xc0, 0x21}, make([]byte, 46)), byBridge},
		{"ARP", frame(stationAbroad, []byte{8, 6}, make([]byte, 46)), byBridge},
		{"broadcast", frame([]byte{255, 255, 255, 255, 255, 255}, ipv4Frame), byBridge},
		{"multicast", frame([]byte{1, 0, 0x5e, 0, 0, 5}, ipv4Frame), byBridge},
		{"LLDP's address", frame([]byte{1, 0x80, 0xc2, 0, 0, 0x0e}, ipv4Frame), nowhere},
		{"the bridge's address", frame(r.link(testnet.Bridge).Attrs().HardwareAddr, ipv4Frame), nowhere},
		{"this port's", frame(r.link(testnet.LAN).Attrs().HardwareAddr, ipv4Frame), nowhere},
		{"the other port's", frame(r.link(testnet.WAN).Attrs().HardwareAddr, ipv4Frame), nowhere},
		{"a static entry on this side", frame(static, ipv4Frame), nowhere},
		{"from a group", slices.Concat(stationAbroad, []byte{3, 0, 0, 0, 0, 1}, ipv4Frame), nowhere},
		{"from nobody", slices.Concat(stationAbroad, make([]byte, 6), ipv4Frame), nowhere},
		{"between two on this side", slices.Concat(stationAtHome, neighbour, ipv4Frame), nowhere},
		{"and back", frame(neighbour, ipv4Frame), nowhere},
	} {
		before := r.cutStats(a).Sent.Packets
		arrived := tap.arrives(c.frame)
		ways := map[[2]bool]string{{true, true}: straight, {true, false}: byBridge, {false, false}: nowhere}
		equal(r.rig, c.name, ways[[2]bool{arrived, r.cutStats(a).Sent.Packets > before}], c.want)
	}
}

func TestTheHostIsReachedAfterTheBridgeForgetsAndItsAddressChanges(t *testing.T) {
	testnet.RequirePrograms(t, "ip")
	r := newLineRig(t)
	lan, wan := r.cut(testnet.LAN, letAll), r.cut(testnet.WAN, letAll)
	talk := func() {
		for _, far := range []*testnet.End{&r.Home, &r.World} {
			r.carries(&r.Box, far, far.Addr4, 5)
			r.carries(far, &r.Box, r.Box.Addr4, 5)
			r.carries(far, &r.Box, r.Box.Addr6, 5)
		}
	}
	talk()
	r.run(&r.Box, "ip link set br0 type bridge fdb_flush")
	r.goes(lan, "straight")
	talk()

	r.run(&r.Box, "ip link set br0 address 02:00:00:00:b0:02")
	r.run(&r.Home, "ip neigh flush all")
	r.run(&r.World, "ip neigh flush all")
	talk()
	for _, a := range []*Attachment{lan, wan} {
		if text := r.warned(a, "cut_through"); !strings.Contains(text, "02:00:00:00:b0:02") {
			r.Errorf("%q does not name the new address", text)
		}
		r.check(a.RefreshCutThrough(r.Context()))
		r.warned(a)
	}
	// No list has this one, so its frames are known by their Ethernet address.
	r.run(&r.Box, "ip address add 10.0.0.9/24 dev br0")
	r.carries(&r.Home, &r.Box, netip.MustParseAddr("10.0.0.9"), 5)
}

// An obstacle is made and removed by commands in the box, or else by a function.
type obstacle struct {
	words, make, remove string
	set                 func(r *lineRig, on bool)
}

func portFlag(words, port, flag string) obstacle {
	command := "ip link set " + port + " type bridge_slave " + flag
	return obstacle{words: words, make: command + " on", remove: command + " off"}
}

var obstacles = []obstacle{
	{words: "third port", make: "ip link add third master br0 type veth", remove: "ip link delete third"},
	{words: "no second port", make: "ip link set wan nomaster", remove: "ip link set wan master br0"},
	{words: "not a port", make: "ip link set lan nomaster", remove: "ip link set lan master br0"},
	{words: "br0 is down", make: "ip link set br0 down", remove: "ip link set br0 up"},
	{words: "STP", make: "ip link set br0 type bridge stp_state 1", remove: "ip link set br0 type bridge stp_state 0"},
	{words: "smaller MTU", make: "ip link set wan mtu 1400", remove: "ip link set wan mtu 1500"},
	{words: "state forwarding", make: "ip link set wan type bridge_slave state 1", remove: "ip link set wan type bridge_slave state 3"},
	{words: "flood off", make: "ip link set wan type bridge_slave flood off", remove: "ip link set wan type bridge_slave flood on"},
	{
		words: "isolated", make: "ip link set wan type bridge_slave isolated on; ip link set lan type bridge_slave isolated on",
		remove: "ip link set lan type bridge_slave isolated off",
	},
	portFlag("locked", "lan", "locked"),
	portFlag("hairpin", "lan", "hairpin"),
	{words: "shaper (the qdisc htb)", make: "tc qdisc add dev wan root htb", remove: "tc qdisc del dev wan root"},
	{words: "egress policy or filter", set: func(r *lineRig, on bool) { r.setFilter(testnet.WAN, Egress, on) }},
	{words: "ingress filter", set: func(r *lineRig, on bool) { r.setFilter(testnet.LAN, Ingress, on) }},
	{words: "ethtool -K lan rxvlan off", set: func(r *lineRig, on bool) { r.check(r.Box.SetOffload(testnet.LAN, testnet.VLAN, on)) }},
	{words: "cannot send XDP frames", set: func(r *lineRig, on bool) {
		if on {
			r.run(&r.World, "ip link set eth0 xdpdrv off")
		} else {
			r.check(r.World.ReceiveXDPFrames(testnet.Device))
		}
	}},
}

func (r *lineRig) setFilter(port string, d Direction, on bool) {
	if !on {
		r.run(&r.Box, "tc qdisc del dev "+port+" clsact")
		return
	}
	r.run(&r.Box, "tc qdisc add dev "+port+" clsact")
	r.addFilter(r.link(port), d, 1, r.program(ebpf.SchedCLS, asm.Mov.Imm(asm.R0, -1), asm.Return()))
}

func (r *lineRig) setObstacle(o obstacle, on bool) {
	r.Helper()
	if o.set != nil {
		o.set(r, on)
	} else {
		r.run(&r.Box, map[bool]string{true: o.make, false: o.remove}[on])
	}
}

// meets has each obstacle refuse a first attachment, and then come in the way of one that runs.
func (r *lineRig) meets(all []obstacle) {
	for _, o := range all {
		r.setObstacle(o, true)
		_, err := r.tryAttach(testnet.LAN, policyOf(letAll), cutThrough)
		r.refused(err, "cannot cut through", o.words)
		equal(r.rig, "attachments after a refusal", len(r.list()), 0)
		r.setObstacle(o, false)
	}
	a := r.cut(testnet.LAN, letAll)
	says := func(words ...string) {
		r.Helper()
		r.refused(errors.New(strings.TrimSpace(r.warned(a, "cut_through"))), words...)
	}
	for _, o := range all {
		r.setObstacle(o, true)
		says("must go back to the bridge", o.words)
		r.check(a.RefreshCutThrough(r.Context()))
		says("is paused", o.words)
		r.setObstacle(o, false)
		says("could go on now")
		r.goes(a, "by the bridge")
		r.check(a.RefreshCutThrough(r.Context()))
		r.warned(a)
		r.goes(a, "straight")
	}
}

func TestCutThroughIsRefusedOrPausedForEachObstacle(t *testing.T) {
	testnet.RequirePrograms(t, "ip", "tc")
	newLineRig(t).meets(obstacles)
}

func TestWhatTheOtherPortRefusesIsCounted(t *testing.T) {
	r := newLineRig(t)
	a, tap := r.cut(testnet.LAN, letAll), r.newTap()
	var sent uint64
	// The kernel refuses frames for a port that is down, and the driver those that it cannot hand on.
	for _, down := range []*testnet.End{&r.World, {Namespace: r.Box.Namespace, Link: r.link(testnet.WAN)}} {
		r.check(down.Netlink.LinkSetDown(down.Link))
		for range 50 {
			r.check(tap.in.Send(slices.Concat(stationAbroad, stationAtHome, ipv4Frame)))
		}
		sent += 50
		r.eventually("all count as lost", func() bool { return r.cutStats(a) == CutThroughStats{packets(sent, 46), sent} })
	}
	r.check(a.RefreshCutThrough(r.Context()))
	equal(r.rig, "lost after a refresh", r.cutStats(a).Lost, sent)
}

func TestAStationThatHasLeftThisSideIsForgotten(t *testing.T) {
	r := newLineRig(t)
	a, tap := r.cut(testnet.LAN, letAll), r.newTap()
	moved := []byte{2, 0, 0, 0, 0, 0xa2}
	tap.arrives(slices.Concat(stationAbroad, moved, ipv4Frame))
	cutAfter := func(ticks uint16) uint64 {
		r.check(a.read(func(_ *device, now *running) error {
			m, err := bpfmap.Find(now.program, "weir_cut_table")
			if err != nil {
				return err
			}
			defer m.Close()
			memory, err := m.Bytes(unix.PROT_READ | unix.PROT_WRITE)
			if err != nil {
				return err
			}
			table := &bpfmap.ValuesIn[cutthrough.Table](memory)[0]
			for i := range table.Slots {
				heard := &table.Slots[i].Heard
				*heard = *heard&^0xffff | uint64(uint16(*heard)-ticks)
			}
			return nil
		}))
		before := r.cutStats(a).Sent.Packets
		tap.arrives(slices.Concat(moved, stationAtHome, ipv4Frame))
		return r.cutStats(a).Sent.Packets - before
	}
	equal(r.rig, "cut through to it after two minutes", cutAfter(120), 0)
	equal(r.rig, "and after six", cutAfter(240), 1)
}
