package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The names of a Line's bridge and its ports.
const (
	Bridge = "br0"
	LAN    = "lan"
	WAN    = "wan"
)

// A Line is two hosts with a box between them, whose bridge has a port for each and is fit for cut-through.
// The hosts find each other by ARP and neighbour discovery.
type Line struct {
	// Box has its addresses on the bridge, which is its Link.
	Box End
	// Home is behind the port LAN, and World behind WAN.
	Home, World End
}

// NewLine returns a Line that lasts as long as the test, which it skips without root.
func NewLine(t testing.TB) *Line {
	t.Helper()
	RequireRoot(t)
	l := new(Line)
	for i, e := range []*End{&l.Box, &l.Home, &l.World} {
		var err error
		if e.Namespace, err = NewNamespace(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(e.Close)
		e.Addr4, e.Addr6 = netip.MustParseAddr(fmt.Sprint("10.0.0.", i+1)), netip.MustParseAddr(fmt.Sprint("fd00::", i+1))
	}
	// Namespaces go in the background; this frees what is attached at once.
	t.Cleanup(func() { _, _ = l.Home.Netlink.LinkDel(named(Device)), l.World.Netlink.LinkDel(named(Device)) })
	if err := l.build(); err != nil {
		t.Fatalf("make a bridged test network: %v", err)
	}
	return l
}

func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

func (l *Line) build() (err error) {
	if l.Box.Link, err = l.Box.AddBridge(Bridge); err != nil {
		return err
	}
	return errors.Join(l.AddPort(LAN, &l.Home), l.AddPort(WAN, &l.World), l.Box.TakeAddresses())
}

// AddBridge adds a bridge that is up, calls no netfilter, and has an address of its own.
func (n *Namespace) AddBridge(name string) (netlink.Link, error) {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name, bridge.HardwareAddr = name, []byte{2, 0, 0, 0, 0xb0, 1}
	if err := n.Netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("add bridge %s: %w", name, err)
	}
	for _, tables := range []string{"iptables", "ip6tables"} {
		if err := n.Sysctl("bridge/bridge-nf-call-"+tables, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return bridge, n.Netlink.LinkSetUp(bridge)
}

// AddPort gives the bridge a veth to a host.
func (l *Line) AddPort(name string, host *End) (err error) {
	if err := AddVeth(l.Box.Namespace, name, host.Namespace, Device); err != nil {
		return err
	}
	port := End{Namespace: l.Box.Namespace}
	if port.Link, err = port.Netlink.LinkByName(name); err != nil {
		return err
	}
	if host.Link, err = host.Netlink.LinkByName(Device); err != nil {
		return err
	}
	err = errors.Join(port.SetOffload(name, VLAN, false), host.ReceiveXDPFrames(Device), port.Netlink.LinkSetMaster(port.Link, l.Box.Link),
		port.Netlink.LinkSetUp(port.Link), host.Netlink.LinkSetUp(host.Link))
	if err != nil {
		return err
	}
	return errors.Join(port.awaitCarrier(), host.TakeAddresses())
}

// ReceiveXDPFrames makes a veth fit to be at the other end of a port that cuts through. It gets a program that
// passes everything, and finishes its frames itself.
func (n *Namespace) ReceiveXDPFrames(device string) error {
	const xdpPass = 2
	pass, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, Flags: unix.BPF_F_XDP_HAS_FRAGS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	if err != nil {
		return err
	}
	defer pass.Close()
	return errors.Join(n.SetOffload(device, VLAN, false), n.SetOffload(device, Checksums, false), n.Do(func() error {
		return netlink.LinkSetXdpFdWithFlags(named(device), pass.FD(), unix.XDP_FLAGS_DRV_MODE)
	}))
}

// TakeAddresses gives the link its two addresses, once it has a carrier.
func (e *End) TakeAddresses() error {
	conf := "ipv6/conf/" + e.Link.Attrs().Name + "/"
	err := errors.Join(e.awaitCarrier(), e.Sysctl(conf+"addr_gen_mode", "1"), e.Sysctl(conf+"disable_ipv6", "0"))
	for _, own := range []netip.Prefix{netip.PrefixFrom(e.Addr4, 24), netip.PrefixFrom(e.Addr6, 64)} {
		addr, errParse := netlink.ParseAddr(own.String())
		if errParse != nil {
			return errParse
		}
		addr.Flags = unix.IFA_F_NODAD
		err = errors.Join(err, e.Netlink.AddrReplace(e.Link, addr))
	}
	return err
}
