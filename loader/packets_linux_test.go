package loader

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

const heavy6 = "2001:db8::66"

func TestVethAndTunGiveTheSameFlowsAndSizes(t *testing.T) {
	each(t, append(vethAndTun, atClsactIngress, atClsactEgress), testnet.Options{IPv6: true}, func(r *rig) {
		a := r.attach("name: ten, match: {proto: udp}, per: [src, proto, dport], rate: 1/day, burst: 10")
		sink6 := r.receiver(r.to.Addr6, 9)
		equal(r, "IPv4 packets through", r.through(heavy, 25), 10)
		r.check(r.sender(heavy6, 9).Send(15))
		got, err := sink6.Drain()
		r.check(err)
		equal(r, "IPv6 packets through", len(got), 10)

		flows := r.flows(a, "ten")
		equal(r, "flows", len(flows), 2)
		equal(r, "IPv4 flow", flows["src="+heavy+",proto=udp,dport=9"], packets(25, 100))
		equal(r, "IPv6 flow", flows["src=2001:db8::/64,proto=udp,dport=9"], packets(15, 120))
		equal(r, "dropped", r.stats(a).Dropped, policer.Count{Packets: 20, Bytes: 15*100 + 5*120})
	})
}

func TestLoopbackIsPoliced(t *testing.T) {
	each(t, []place{atIngress, atEgress}, testnet.Options{}, func(r *rig) {
		a, err := r.tryAttach("lo", policyOf(tenEach), r.options())
		r.check(err)
		r.from, r.to = &r.Host, &r.Host
		r.sink = r.receiver(r.Host.Addr4, 10)
		r.check(r.sender("127.0.0.9", 10).Send(25))
		equal(r, "packets through", r.arrived()[netip.MustParseAddr("127.0.0.9")], 10)
		equal(r, "total", r.stats(a).Total, packets(25, 100))
	})
}

func TestJumboFramesCountInFull(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		r.check(errors.Join(r.Host.Netlink.LinkSetMTU(r.Host.Link, 9000), r.Peer.Netlink.LinkSetMTU(r.Peer.Link, 9000)))
		a := r.attach(tenEach)
		s := r.sender(heavy, 9)
		s.Payload = make([]byte, 9000-28)
		r.check(s.Send(12))
		equal(r, "packets through", r.arrived()[netip.MustParseAddr(heavy)], 10)
		equal(r, "total", r.stats(a).Total, packets(12, 9000))
	})
}

func TestALaterFragmentHasNoPortsAndIsChargedToItsSource(t *testing.T) {
	each(t, vethAndTun, testnet.Options{}, func(r *rig) {
		a := r.attach("name: dns, match: {dport: 53}, block: true", tenEach)
		s := r.sender(heavy, 9)
		s.Payload = bytes.Repeat([]byte{0, 53}, 2000)
		r.check(s.Send(1))
		equal(r, "datagrams through", r.arrived()[netip.MustParseAddr(heavy)], 1)
		equal(r, "matched by port", r.stats(a).Rules[0].Matched, policer.Count{})
		equal(r, "charged to the source", r.flows(a, "ten")["src="+heavy], policer.Count{Packets: 3, Bytes: 4008 + 3*20})
	})
}

func TestPortsAreFoundBehindOptionsAndExtensionHeaders(t *testing.T) {
	each(t, vethAndTun, testnet.Options{IPv6: true}, func(r *rig) {
		a := r.attach("name: dns, match: {proto: udp, dport: 53}, block: true")
		v4, v6 := r.sender(heavy, 53), r.sender(heavy6, 53)
		const padding = "\x00\x00\x01\x04\x00\x00\x00\x00"
		r.check(errors.Join(
			unix.SetsockoptString(v4.FD(), unix.SOL_IP, unix.IP_OPTIONS, "\x01\x01\x01\x01"),
			unix.SetsockoptString(v6.FD(), unix.SOL_IPV6, unix.IPV6_HOPOPTS, padding),
			unix.SetsockoptString(v6.FD(), unix.SOL_IPV6, unix.IPV6_DSTOPTS, padding),
			v4.Send(1), v6.Send(1),
		))
		r.arrived()
		equal(r, "dropped", r.stats(a).Dropped, policer.Count{Packets: 2, Bytes: 104 + 136})
	})
}

func TestARPAndNeighbourDiscoveryPassAnEmptyBucket(t *testing.T) {
	each(t, threeHooks, testnet.Options{IPv6: true, Resolve: true}, func(r *rig) {
		a := r.attach("name: all, per: all, rate: 1/day, burst: 1, start: empty")
		r.check(errors.Join(r.sender(r.from.Addr4.String(), 9).Send(1), r.sender(r.from.Addr6.String(), 9).Send(1)))
		for _, addr := range []netip.Addr{r.to.Addr4, r.to.Addr6} {
			r.eventually(addr.String()+" is resolved", func() bool {
				neighbours, err := r.from.Netlink.NeighList(r.from.Link.Attrs().Index, netlink.FAMILY_ALL)
				return err == nil && slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool {
					return n.IP.Equal(addr.AsSlice()) && n.State == netlink.NUD_REACHABLE
				})
			})
		}
		equal(r, "sources that got through", len(r.arrived()), 0)
		if stats := r.stats(a); stats.NonIP.Packets == 0 || stats.Dropped.Packets < 2 {
			r.Errorf("want ARP counted as non-IP and both datagrams dropped, got %+v", stats)
		}
	})
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A datagram of 8,192 bytes comes in six fragments. The tenth overdraws the burst, and is still whole.
func TestLargeDatagramsArriveWholeAndAtTheRate(t *testing.T) {
	each(t, threeHooks, testnet.Options{IPv6: true}, func(r *rig) {
		r.attach("name: large, match: {dport: 9}, per: src, rate: 1kB/day, burst: 80kB")
		for source, sink := range map[netip.Addr]*testnet.Receiver{r.from.Addr4: r.sink, r.from.Addr6: r.receiver(r.to.Addr6, 9)} {
			s := r.sender(source.String(), 9)
			s.Payload = make([]byte, 8192)
			r.check(s.Send(40))
			arrived, err := sink.Count()
			r.check(err)
			equal(r, "datagrams from "+source.String(), arrived[source], 10)
		}
	})
}
