//go:build linux

package main

import (
	"errors"
	"net"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

// farAddress is that of a host beyond the bridge's second port.
var farAddress = net.HardwareAddr{2, 0, 0, 0, 0, 3}

// A box is a bridge in the pair's host. Frames enter by the pair's link, and leave by a second port.
type box struct {
	*testnet.Pair
	exit netlink.Link
	// arrived counts the frames that have got through.
	arrived func() (uint64, error)
}

// A boxInstaller puts a contender into a box.
type boxInstaller func(*race, *box) error

// throughBridge enters a box with a contender in it, and a feed for each core.
func throughBridge(name string, polices bool, install boxInstaller) entry {
	return entry{name, func(r *race) (contender, error) {
		b, err := r.newBox()
		if err != nil {
			return contender{}, err
		}
		if err := install(r, b); err != nil {
			return contender{}, err
		}
		cores := max(r.cores, 1)
		feedOf := map[int]*feed{}
		for core := range cores {
			f, err := r.newFeed(b.Pair, core)
			if err != nil {
				return contender{}, err
			}
			// Each core has a part of the sources, as behind a NIC's receive queues.
			f.sender.sourceMask /= uint32(cores)
			f.sender.firstSource += uint32(core) * (f.sender.sourceMask + 1)
			feedOf[allowedCores[core]] = f
		}
		send := func(packets int, inOrder bool) (float64, error) {
			return feedOf[coresOfThread()[0]].send(packets, inOrder)
		}
		return contender{send: send, passed: b.arrived, passes: r.passes || !polices}, nil
	}}
}

func (r *race) newBox() (*box, error) {
	const exit, sink = "eth1", "sink"
	pair, err := testnet.NewPair(testnet.Options{Queues: r.cores})
	if err != nil {
		return nil, err
	}
	r.atEnd(pair.Close)
	host := pair.Host
	if err := addVethUp(host.Namespace, exit, pair.Peer.Namespace, sink, r.cores); err != nil {
		return nil, err
	}
	b := &box{Pair: pair}
	if b.exit, err = host.Netlink.LinkByName(exit); err != nil {
		return nil, err
	}
	r.atEnd(func() { _ = host.Netlink.LinkDel(b.exit) })
	counter, err := r.attachPeerAtXDP(pair.Peer.Namespace, sink, "xdp_sink")
	if err != nil {
		return nil, err
	}
	b.arrived = counter.passed
	// With GRO a veth has a ring, also where it has no XDP program.
	return b, errors.Join(host.SetOffload(testnet.Device, testnet.GRO, true), host.SetOffload(testnet.Device, testnet.VLAN, false), b.joinPorts())
}

// joinPorts makes a bridge that calls no netfilter and floods nothing, both in the bridge's favour.
func (b *box) joinPorts() error {
	bridge, err := b.Host.AddBridge(testnet.Bridge)
	if err != nil {
		return err
	}
	far := &netlink.Neigh{
		LinkIndex: b.exit.Attrs().Index, Family: unix.AF_BRIDGE, State: netlink.NUD_NOARP, Flags: netlink.NTF_MASTER, HardwareAddr: farAddress,
	}
	host := b.Host.Netlink
	return errors.Join(host.LinkSetMaster(b.Host.Link, bridge), host.LinkSetMaster(b.exit, bridge), host.NeighSet(far))
}

func addVethUp(a *testnet.Namespace, nameInA string, b *testnet.Namespace, nameInB string, queues int) error {
	if err := testnet.AddVethWithQueues(a, nameInA, b, nameInB, queues); err != nil {
		return err
	}
	named := func(name string) netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}} }
	return errors.Join(a.Netlink.LinkSetUp(named(nameInA)), b.Netlink.LinkSetUp(named(nameInB)))
}

func (r *race) attachPeerAtXDP(n *testnet.Namespace, device, program string, constants ...constant) (*peer, error) {
	p, err := r.loadPeer(program, constants...)
	if err != nil {
		return nil, err
	}
	at, err := n.Netlink.LinkByName(device)
	if err != nil {
		return nil, err
	}
	return p, n.Do(func() error {
		attached, err := link.AttachXDP(link.XDPOptions{Interface: at.Attrs().Index, Program: p.program, Flags: link.XDPDriverMode})
		if err == nil {
			r.atEnd(func() { _ = attached.Close() })
		}
		return err
	})
}

func relayTo(device netlink.Link) constant { return constant{"relay_interface", device.Attrs().Index} }

func leaveBare(*race, *box) error { return nil }

func dropAtPort(r *race, b *box) error {
	counter, err := r.attachPeerAtXDP(b.Host.Namespace, testnet.Device, "xdp_sink")
	b.arrived = counter.passed
	return err
}

func relayAtPort(r *race, b *box) error {
	_, err := r.attachPeerAtXDP(b.Host.Namespace, testnet.Device, "xdp_relay", relayTo(b.exit))
	return err
}

func weirAtPort(o loader.Options, makePolicy policyMaker) boxInstaller {
	return func(r *race, b *box) error {
		// The frames are for this address, and cut-through would leave them to the bridge if the box had it.
		own, err := netlink.ParseAddr(b.Host.Addr4.String() + "/24")
		if err != nil {
			return err
		}
		if err := b.Host.Netlink.AddrDel(b.Host.Link, own); err != nil {
			return err
		}
		attachment, err := r.attachWeir(b.Pair, o, makePolicy)
		if err == nil && o.CutThrough {
			b.arrived = onlyCutThrough(attachment, b.arrived)
		}
		return err
	}
}

// onlyCutThrough counts no frame that went by the bridge.
func onlyCutThrough(attachment *loader.Attachment, arrived func() (uint64, error)) func() (uint64, error) {
	return func() (uint64, error) {
		stats, err := attachment.CutThroughStats()
		if err != nil {
			return 0, err
		}
		frames, err := arrived()
		return min(frames, stats.Sent.Packets), err
	}
}

func nftablesAtPort(write func(workload) ruleset) boxInstaller {
	return func(r *race, b *box) error {
		if _, err := runOnHost(b.Pair, addIngressChain); err != nil {
			return err
		}
		return installNftables(write)(r, b.Pair)
	}
}

// The kernel walks all of HTB's classes to add one. This many take about a quarter of a minute, and one for each of 65,536
// sources over four minutes. Sources then share a class, which spares HTB cache misses.
const mostHTBClasses = 1 << 14

// htbAtExit gives each source a class, in HTB's favour: the classes have no parent and a plain FIFO,
// and a program picks one by arithmetic.
func htbAtExit(r *race, b *box) error {
	const bitsPerSecond = 10_000_000_000
	classes := min(r.sources(), mostHTBClasses)
	index, root := b.exit.Attrs().Index, netlink.MakeHandle(1, 0)
	if err := b.Host.Netlink.QdiscAdd(netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: index, Handle: root, Parent: netlink.HANDLE_ROOT})); err != nil {
		return err
	}
	for class := range uint32(classes) {
		place := netlink.ClassAttrs{LinkIndex: index, Handle: root + 1 + class, Parent: root}
		terms := netlink.HtbClassAttrs{Rate: bitsPerSecond, Buffer: 1 << 20, Cbuffer: 1 << 20, Quantum: 1514}
		if err := b.Host.Netlink.ClassAdd(netlink.NewHtbClass(place, terms)); err != nil {
			return err
		}
	}
	chooser, err := r.loadPeer("tc_choose_class", constant{"htb_classes", classes})
	if err != nil {
		return err
	}
	return r.attachAtTC(b.Pair, b.exit, ebpf.AttachTCXEgress, chooser)
}
