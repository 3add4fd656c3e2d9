//go:build guest && linux6.12

package loader

import (
	"crypto/ecdh"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// inner is the name, at both ends, of the link that these tests police.
const inner = "inner"

var innerLinks = map[string]func(*rig){
	"veth":      func(r *rig) { r.check(testnet.AddVeth(r.Host.Namespace, inner, r.Peer.Namespace, inner)) },
	"netkit-l2": func(r *rig) { r.addNetkit(netlink.NETKIT_MODE_L2) },
	"netkit-l3": func(r *rig) { r.addNetkit(netlink.NETKIT_MODE_L3) },
	"wireguard": (*rig).addWireGuard,
}

func (r *rig) addNetkit(mode netlink.NetkitMode) {
	own, peer := netlink.NewLinkAttrs(), netlink.NewLinkAttrs()
	own.Name, peer.Name, peer.Namespace = inner, inner, netlink.NsFd(r.Peer.FD())
	pair := &netlink.Netkit{LinkAttrs: own, Mode: mode}
	pair.SetPeerAttrs(&peer)
	r.check(r.Host.Netlink.LinkAdd(pair))
}

// addWireGuard lays a tunnel over the rig's veth.
func (r *rig) addWireGuard() {
	ends := [2]*testnet.End{&r.Host, &r.Peer}
	var private, public [2]string
	for i := range ends {
		key, err := ecdh.X25519().GenerateKey(nil)
		r.check(err)
		private[i] = base64.StdEncoding.EncodeToString(key.Bytes())
		public[i] = base64.StdEncoding.EncodeToString(key.PublicKey().Bytes())
	}
	for i, end := range ends {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = inner
		r.check(end.Netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attrs}))
		path := filepath.Join(r.TempDir(), "wg.conf")
		r.check(os.WriteFile(path, fmt.Appendf(nil, "[Interface]\nPrivateKey=%s\nListenPort=51820\n"+
			"[Peer]\nPublicKey=%s\nEndpoint=%s:51820\nAllowedIPs=0.0.0.0/0,::/0\n", private[i], public[1-i], ends[1-i].Addr4), 0o600))
		r.check(end.Run(exec.Command("wg", "setconf", inner, path)))
	}
}

// newInnerRig returns a rig whose addresses are those of the inner link, once that carries both families.
func newInnerRig(t *testing.T, kind string, p place) *rig {
	r := newRig(t, p, testnet.Options{IPv6: true})
	innerLinks[kind](r)
	for i, end := range []*testnet.End{r.from, r.to} {
		dev, err := end.Netlink.LinkByName(inner)
		r.check(err)
		r.check(errors.Join(end.Sysctl("ipv6/conf/inner/addr_gen_mode", "1"), end.Sysctl("ipv6/conf/inner/disable_ipv6", "0")))
		end.Addr4, end.Addr6 = netip.MustParseAddr(fmt.Sprint("10.1.0.", 1+i)), netip.MustParseAddr(fmt.Sprint("fd01::", 1+i))
		for _, addr := range []netip.Addr{end.Addr4, end.Addr6} {
			subnet := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen()-8, addr.BitLen())}
			r.check(end.Netlink.AddrAdd(dev, &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}))
		}
		r.check(end.Netlink.LinkSetUp(dev))
	}
	// The carrier, the neighbours and WireGuard's handshake all come in the background.
	for _, ends := range [][2]netip.Addr{{r.from.Addr4, r.to.Addr4}, {r.from.Addr6, r.to.Addr6}} {
		sender, sink := r.sender(ends[0].String(), 7), r.receiver(ends[1], 7)
		r.until("the link carries packets", func() bool {
			_ = sender.Send(1)
			arrived, err := sink.Count()
			r.check(err)
			return len(arrived) > 0
		})
	}
	return r
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			r.Fatal("waited in vain until", what)
		}
	}
}

// throughInner is like through, but waits for a last packet, from a source that is within its limit.
func (r *rig) throughInner(sink *testnet.Receiver, source, last string, packets int) (arrived int) {
	r.Helper()
	first, second, sent := r.sender(source, 9), r.sender(last, 9), make(chan error)
	// Each CPU has a queue of its own, so only packets from one CPU keep their order. The thread ends with the goroutine.
	go func() {
		runtime.LockOSThread()
		sent <- errors.Join(unix.SchedSetaffinity(0, &unix.CPUSet{1}), first.Send(packets), second.Send(1))
	}()
	r.check(<-sent)
	r.until("the last packet arrives", func() bool {
		counts, err := sink.Count()
		r.check(err)
		arrived += counts[netip.MustParseAddr(source)]
		return counts[netip.MustParseAddr(last)] > 0
	})
	return arrived
}

func TestOn612NetkitAndWireGuardArePoliced(t *testing.T) {
	const heavy6, light6 = "2001:db8:1::1", "2001:db8:2::1"
	for _, kind := range []string{"netkit-l2", "netkit-l3", "wireguard"} {
		for _, p := range []place{{name: "ingress"}, {name: "egress", direction: Egress}} {
			t.Run(kind+"/"+p.name, func(t *testing.T) {
				r := newInnerRig(t, kind, p)
				sink4, sink6 := r.receiver(r.to.Addr4, 9), r.receiver(r.to.Addr6, 9)
				a, err := r.tryAttach(inner, policyOf(tenEach+", match: {dport: 9}"), r.options())
				r.check(err)
				equal(r, "hook", r.hookOf(a), TC)
				equal(r, "IPv4 packets through", r.throughInner(sink4, heavy, light, 25), 10)
				equal(r, "IPv6 packets through", r.throughInner(sink6, heavy6, light6, 25), 10)
				equal(r, "the IPv4 flow", r.flows(a, "")["src="+heavy], packets(25, 100))
				equal(r, "the IPv6 flow", r.flows(a, "")["src=2001:db8:1::/64"], packets(25, 120))
				if kind == "wireguard" {
					r.warned(a)
				} else {
					r.warned(a, "redirected")
				}
				r.check(a.Detach())
				equal(r, "packets through after detach", r.throughInner(sink4, heavy, light, 25), 25)
				if p.direction == Ingress {
					_, err = r.tryAttach(inner, policyOf(tenEach), Options{Hook: XDP})
					r.refused(err, "--hook tc")
				}
			})
		}
	}
}

// WireGuard cuts aggregates up behind the sender's hook, and joins the segments again, in its own way, ahead of the receiver's.
func TestOn612WireGuardsAggregatesCountAsItsPacketsDo(t *testing.T) {
	r := newInnerRig(t, "wireguard", atIngress)
	rule := policyOf(plenty + ", match: {proto: tcp}")
	receiving, err := r.tryAttach(inner, rule, r.options())
	r.check(err)
	var sending *Attachment
	r.check(r.from.Do(func() (err error) {
		sending, err = Attach(inner, rule, Options{Direction: Egress})
		return err
	}))
	defer sending.Close()
	sendTCP(r, r.to.Addr4)
	sendTCP(r, r.to.Addr6)
	var sent policer.Count
	r.until("both ends have counted the same", func() bool {
		sent = r.stats(sending).Rules[0].Matched
		return sent == r.stats(receiving).Rules[0].Matched
	})
	const leastSent, largestPacket = 2 * 100_000, 536 + 40 + 20
	if sent.Bytes < leastSent || sent.Packets*largestPacket < sent.Bytes {
		t.Errorf("%+v were counted, of %d bytes or more in packets of at most %d", sent, leastSent, largestPacket)
	}
}

// A busy machine only makes packets later, so the test holds them to their earliest times.
func TestOn612DelayAtTCXSpacesPacketsThroughFQ(t *testing.T) {
	const count, gap = 4, 500 * time.Millisecond
	policy := policyOf("name: r, per: src, rate: 2/s, burst: 4, algorithm: leaky-bucket, action: delay, max-flows: 16, match: {dport: 9}")
	for _, kind := range []string{"veth", "netkit-l3", "wireguard"} {
		t.Run(kind, func(t *testing.T) {
			r := newInnerRig(t, kind, atEgress)
			_, err := r.tryAttach(inner, policy, r.options())
			r.refused(err, "needs the fq qdisc")
			r.follow(err.Error())
			a, err := r.tryAttach(inner, policy, r.options())
			r.check(err)
			var chain *link.QueryResult
			r.check(r.Host.Do(func() (err error) {
				chain, err = link.QueryPrograms(link.QueryOptions{Target: r.link(inner).Attrs().Index, Attach: ebpf.AttachTCXEgress})
				return err
			}))
			equal(r, "tcx programs", len(chain.Programs), 1)

			sink, sender := r.receiver(r.to.Addr4, 9), r.sender(heavy, 9)
			start := time.Now()
			r.check(sender.Send(count))
			var arrivals []time.Duration
			r.until("all packets arrive", func() bool {
				r.check(sink.Each(func(d testnet.Datagram) { arrivals = append(arrivals, d.Time.Sub(start)) }))
				return len(arrivals) == count
			})
			for i, at := range arrivals {
				// fq may send a packet a little ahead of its time, to save a timer.
				if earliest := time.Duration(i)*gap - time.Millisecond; at < earliest {
					t.Errorf("packet %d arrived after %v, want %v or later", i, at, earliest)
				}
			}
			equal(r, "dropped", r.stats(a).Dropped, policer.Count{})
		})
	}
}
