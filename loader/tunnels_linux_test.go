//go:build guest

package loader

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
)

// Each kind of tunnel decides for itself which header TC sees first. Only the guest has their modules.
func TestIPTunnelsShowTheirInnerPackets(t *testing.T) {
	for kind, tunnel := range map[string]func(attrs netlink.LinkAttrs, own, other *testnet.End) netlink.Link{
		"ipip": func(attrs netlink.LinkAttrs, own, other *testnet.End) netlink.Link {
			return &netlink.Iptun{LinkAttrs: attrs, Local: own.Addr4.AsSlice(), Remote: other.Addr4.AsSlice()}
		},
		"gre": func(attrs netlink.LinkAttrs, own, other *testnet.End) netlink.Link {
			return &netlink.Gretun{LinkAttrs: attrs, Local: own.Addr4.AsSlice(), Remote: other.Addr4.AsSlice()}
		},
		"sit": func(attrs netlink.LinkAttrs, own, other *testnet.End) netlink.Link {
			return &netlink.Sittun{LinkAttrs: attrs, Local: own.Addr4.AsSlice(), Remote: other.Addr4.AsSlice()}
		},
		"ip6tnl": func(attrs netlink.LinkAttrs, own, other *testnet.End) netlink.Link {
			return &netlink.Ip6tnl{LinkAttrs: attrs, Local: own.Addr6.AsSlice(), Remote: other.Addr6.AsSlice(), Ttl: 64}
		},
	} {
		for _, p := range []place{atIngress, atEgress} {
			t.Run(kind+"/"+p.name, func(t *testing.T) {
				r := newRig(t, p, testnet.Options{IPv6: true})
				for i, ends := range [][2]*testnet.End{{r.from, r.to}, {r.to, r.from}} {
					attrs := netlink.NewLinkAttrs()
					attrs.Name = "inner"
					own, link := ends[0], tunnel(attrs, ends[0], ends[1])
					r.check(own.Netlink.LinkAdd(link))
					r.check(own.Netlink.AddrAdd(link,
						&netlink.Addr{IPNet: &net.IPNet{IP: net.IP{10, 1, 0, byte(1 + i)}, Mask: net.CIDRMask(24, 32)}}))
					r.check(own.Netlink.LinkSetUp(link))
				}
				r.to.Addr4 = netip.MustParseAddr("10.1.0.2")
				r.sink = r.receiver(r.to.Addr4, 9)
				a, err := r.tryAttach("inner", policyOf(tenEach), r.options())
				r.check(err)
				equal(r, "packets through", r.through(heavy, 25), 10)
				equal(r, "the source's flow", r.flows(a, "")["src="+heavy], packets(25, 100))
			})
		}
	}
}
