package testnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Device is the name of the interface at each end of a Pair.
const Device = "eth0"

// An End is one side of a Pair: a namespace whose default routes lead to the other side.
type End struct {
	*Namespace
	// Link is the interface as it was made.
	Link         netlink.Link
	Addr4, Addr6 netip.Addr
}

// A Pair is two namespaces joined by a link. By convention the policer runs on Host.
type Pair struct {
	Host, Peer End
	stopRelay  func()
}

// Options says how the ends of a Pair are joined. The zero value gives a silent veth pair
// with IPv4 only.
type Options struct {
	// Tun joins two tun devices, which have no Ethernet header, by a relay in this process.
	Tun bool
	// IPv6 adds IPv6, and with it a few packets of the kernel's own (multicast reports).
	IPv6 bool
	// Resolve leaves the ends to find each other by ARP and neighbour discovery.
	Resolve bool
	// Queues gives a veth so many each way, of which a core takes the one that its number picks.
	Queues int
}

// New returns a Pair that lasts as long as the test, which it skips without root.
func New(t testing.TB, o Options) *Pair {
	t.Helper()
	RequireRoot(t)
	p, err := NewPair(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// NewPair makes two namespaces and joins them.
func NewPair(o Options) (*Pair, error) {
	p := &Pair{
		Host: End{Addr4: netip.MustParseAddr("10.0.0.1"), Addr6: netip.MustParseAddr("fd00::1")},
		Peer: End{Addr4: netip.MustParseAddr("10.0.0.2"), Addr6: netip.MustParseAddr("fd00::2")},
	}
	if err := p.build(o); err != nil {
		p.Close()
		return nil, fmt.Errorf("make a test network: %w", err)
	}
	return p, nil
}

// Close removes the link and both namespaces.
func (p *Pair) Close() {
	if p.stopRelay != nil {
		p.stopRelay()
	}
	for _, e := range p.ends() {
		if e.Link != nil {
			// Namespaces go in the background; this frees what is attached at once.
			_ = e.Netlink.LinkDel(e.Link)
		}
		if e.Namespace != nil {
			e.Close()
		}
	}
}

func (p *Pair) ends() []*End { return []*End{&p.Host, &p.Peer} }

func (p *Pair) build(o Options) (err error) {
	for _, e := range p.ends() {
		if e.Namespace, err = NewNamespace(); err != nil {
			return err
		}
	}
	if o.Tun {
		p.stopRelay, err = joinByTun(p.Host.Namespace, p.Peer.Namespace)
	} else {
		err = AddVethWithQueues(p.Host.Namespace, Device, p.Peer.Namespace, Device, o.Queues)
	}
	if err != nil {
		return err
	}
	for _, e := range p.ends() {
		if e.Link, err = e.Netlink.LinkByName(Device); err != nil {
			return err
		}
	}
	return p.Connect(o)
}

// Connect brings both ends up and gives them their addresses and routes. NewPair calls it;
// call it again after an end was down.
func (p *Pair) Connect(o Options) error {
	for _, e := range p.ends() {
		if o.IPv6 {
			// No link-local address, and so no router solicitations.
			conf := "ipv6/conf/" + Device + "/"
			if err := errors.Join(e.Sysctl(conf+"addr_gen_mode", "1"), e.Sysctl(conf+"disable_ipv6", "0")); err != nil {
				return err
			}
		}
		if err := e.Netlink.LinkSetUp(e.Link); err != nil {
			return err
		}
	}
	if err := errors.Join(p.Host.awaitCarrier(), p.Peer.awaitCarrier()); err != nil {
		return err
	}
	return errors.Join(p.Host.routeTo(&p.Peer, o), p.Peer.routeTo(&p.Host, o))
}

// awaitCarrier waits because the kernel notes a carrier in the background, and drops what
// is sent before that.
func (e *End) awaitCarrier() error {
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(2 * time.Millisecond) {
		link, err := e.Netlink.LinkByIndex(e.Link.Attrs().Index)
		if err != nil || link.Attrs().RawFlags&unix.IFF_RUNNING != 0 {
			return err
		}
	}
	return errors.New("the link did not come up")
}

func (e *End) routeTo(other *End, o Options) error {
	err := e.addRoute(netip.PrefixFrom(e.Addr4, 24), other.Addr4, other, o)
	if err == nil && o.IPv6 {
		err = e.addRoute(netip.PrefixFrom(e.Addr6, 64), other.Addr6, other, o)
	}
	return err
}

func (e *End) addRoute(own netip.Prefix, gateway netip.Addr, other *End, o Options) error {
	index := e.Link.Attrs().Index
	addr := &net.IPNet{IP: own.Addr().AsSlice(), Mask: net.CIDRMask(own.Bits(), own.Addr().BitLen())}
	err := errors.Join(
		e.Netlink.AddrReplace(e.Link, &netlink.Addr{IPNet: addr, Flags: unix.IFA_F_NODAD}),
		e.Netlink.RouteReplace(&netlink.Route{LinkIndex: index, Gw: gateway.AsSlice()}),
	)
	if err != nil || o.Tun || o.Resolve {
		return err
	}
	return e.Netlink.NeighSet(&netlink.Neigh{
		LinkIndex: index, State: netlink.NUD_PERMANENT,
		IP: gateway.AsSlice(), HardwareAddr: other.Link.Attrs().HardwareAddr,
	})
}
