package loader

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// A carriage is one way in which aggregates cross a link.
type carriage struct {
	// setup holds commands of ip for each end. Those of a tunnel make the device "inner".
	// OWN4, OWN6, OTHER4 and OTHER6 stand for the ends' addresses.
	setup     []string
	innerIPv6 bool
	send      func(r *rig, to netip.Addr)
}

func tunnel(kind string, send func(*rig, netip.Addr)) carriage {
	return carriage{setup: []string{"link add inner type " + kind}, send: send}
}

func (c carriage) ofIPv6() carriage {
	c.innerIPv6 = true
	return c
}

func TestVXLANAggregatesCountAsTheWireDoes(t *testing.T) {
	t.Parallel()
	const vxlan4, vxlan6 = "vxlan id 7 dstport 4789 remote OTHER4", "vxlan id 7 dstport 4789 remote OTHER6"
	countAsTheWireDoes(t, map[string]carriage{
		"tcp":               tunnel(vxlan4, sendTCP),
		"tcp in IPv6 twice": tunnel(vxlan6, sendTCP).ofIPv6(),
		"udp":               tunnel(vxlan4, sendDatagrams),
		"another port":      tunnel("vxlan id 7 dstport 8472 gbp remote OTHER4", sendTCP),
		"no tunnel":         {send: sendVXLANFromUserspace},
	})
}

// countAsTheWireDoes counts at both ends of a link. At first aggregates cross it whole. Then they
// are cut up behind the sender's hook, so that the receiver counts the wire's own packets.
func countAsTheWireDoes(t *testing.T, carriages map[string]carriage) {
	shared := newRig(t, atIngress, testnet.Options{IPv6: true})
	// The match leaves out multicast reports, which may go out between the two attaches.
	rule := plenty + `, match: {src: [10.0.0.0/24, "fd00::/64"]}`
	receiving := shared.attach(rule)
	var sending *Attachment
	shared.check(shared.from.Do(func() (err error) {
		sending, err = Attach(testnet.Device, policyOf(rule), Options{Direction: Egress})
		return err
	}))
	t.Cleanup(func() { _ = sending.Close() })
	for name, c := range carriages {
		passed := t.Run(name, func(t *testing.T) {
			r := *shared
			r.T = t
			to, tap := r.build(c), r.packetSocket(r.to.Namespace, testnet.Device, unix.ETH_P_ALL)
			for _, segmentsAtOnce := range []int{65535, 1} {
				r.check(r.from.Netlink.LinkSetGSOMaxSegs(r.from.Link, segmentsAtOnce))
				c.send(&r, to)
				frames, err := tap.Drain()
				r.check(err)
				crossedWhole := slices.ContainsFunc(frames, func(frame []byte) bool { return len(frame) > 1514 })
				equal(&r, "aggregates crossed the link", crossedWhole, segmentsAtOnce > 1)
				r.sameCounts(sending, receiving)
			}
		})
		// The counts add up, so one that is wrong would fail all that follow.
		if !passed {
			return
		}
	}
}

// sameCounts reads again if the counts differ, since a late acknowledgement may pass between two readings.
func (r *rig) sameCounts(sending, receiving *Attachment) {
	r.Helper()
	var sent, received policer.Count
	for range 5 {
		sent, received = r.stats(sending).Rules[0].Matched, r.stats(receiving).Rules[0].Matched
		if sent == received {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	r.Errorf("the sender counted %+v, and the receiver %+v", sent, received)
}

// build sets a carriage up at both ends, and returns the address to send to.
func (r *rig) build(c carriage) (to netip.Addr) {
	if c.setup == nil {
		return r.to.Addr4
	}
	addresses := []string{"10.1.0.1/24", "10.1.0.2/24"}
	if c.innerIPv6 {
		addresses = []string{"fd01::1/64", "fd01::2/64"}
	}
	for i, ends := range [][2]*testnet.End{{r.from, r.to}, {r.to, r.from}} {
		own, other := ends[0], ends[1]
		names := strings.NewReplacer("OWN4", own.Addr4.String(), "OWN6", own.Addr6.String(),
			"OTHER4", other.Addr4.String(), "OTHER6", other.Addr6.String())
		for _, command := range c.setup {
			r.runIP(own, names.Replace(command))
		}
		link, err := own.Netlink.LinkByName("inner")
		r.check(err)
		r.Cleanup(func() { r.check(own.Netlink.LinkDel(link)) })
		if c.innerIPv6 {
			r.check(own.Sysctl("ipv6/conf/inner/disable_ipv6", "0"))
		}
		address, err := netlink.ParseAddr(addresses[i])
		r.check(err)
		address.Flags = unix.IFA_F_NODAD
		r.check(errors.Join(own.Netlink.AddrAdd(link, address), own.Netlink.LinkSetMTU(link, 1400), own.Netlink.LinkSetUp(link)))
	}
	return netip.MustParsePrefix(addresses[1]).Addr()
}

func (r *rig) runIP(end *testnet.End, command string) {
	r.Helper()
	testnet.RequirePrograms(r.T, "ip")
	var output strings.Builder
	cmd := exec.Command("ip", strings.Fields(command)...)
	cmd.Stderr = &output
	if err := end.Run(cmd); err != nil {
		r.Fatalf("ip %s: %v: %s", command, err, &output)
	}
}

func sendTCP(r *rig, to netip.Addr) { r.sendStream(to, unix.IPPROTO_TCP) }

// sendStream transfers 5 MB by TCP with an MSS of 536, or by SCTP.
func (r *rig) sendStream(to netip.Addr, proto int) {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.As16()})
	if to.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.As4()}
	}
	listener, sender := r.streamSocket(r.to, family, proto), r.streamSocket(r.from, family, proto)
	// So little in flight cannot overflow the receiver's backlog, which lies between the two counts.
	r.check(unix.SetsockoptInt(sender, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<16))
	if proto == unix.IPPROTO_TCP {
		r.check(unix.SetsockoptInt(sender, proto, unix.TCP_MAXSEG, 536))
	}
	r.check(errors.Join(unix.Bind(listener, address), unix.Listen(listener, 1)))
	address, err := unix.Getsockname(listener)
	r.check(err)
	r.check(unix.Connect(sender, address))
	accepted, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	r.check(err)
	receiver := os.NewFile(uintptr(accepted), "receiver")
	r.Cleanup(func() { _ = receiver.Close() })
	r.check(receiver.SetReadDeadline(time.Now().Add(time.Minute)))

	const blockBytes = 50_000
	for block, left := make([]byte, blockBytes), scaled(100, 2); left > 0; left-- {
		n, err := unix.Write(sender, block)
		r.check(err)
		_, err = io.CopyN(io.Discard, receiver, int64(n))
		r.check(err)
	}
}

func (r *rig) streamSocket(end *testnet.End, family, proto int) (fd int) {
	r.check(end.Do(func() (err error) {
		fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, proto)
		return err
	}))
	r.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

// sendTrain sends a payload as one aggregate of UDP datagrams.
func (r *rig) sendTrain(to netip.Addr, payload []byte, datagramBytes int) {
	from := r.from.Addr4
	if to != r.to.Addr4 {
		from = to.Prev()
	}
	s, err := r.from.NewSender(netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, 9))
	r.check(err)
	defer s.Close()
	s.Payload = payload
	r.check(errors.Join(s.SetOption(unix.SOL_UDP, unix.UDP_SEGMENT, datagramBytes), s.Send(3)))
}

func sendDatagrams(r *rig, to netip.Addr) { r.sendTrain(to, make([]byte, 10_001), 1000) }

// sendVXLANFromUserspace sends datagrams that each hold their own inner headers, which nothing repeats.
func sendVXLANFromUserspace(r *rig, to netip.Addr) {
	datagram := slices.Concat([]byte{8, 0, 0, 0, 0, 0, 7, 0}, r.frame(0, layers.IPProtocolTCP, 900))
	r.sendTrain(to, slices.Repeat(datagram, 10), len(datagram))
}

// A tap or tun device hands over a frame of any length with no segment size, as netvsc does.
func TestTCPLongerThanTheMTUCountsAsItsSegments(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		for name, mode := range map[string]netlink.TuntapMode{"tap": netlink.TUNTAP_MODE_TAP, "tun": netlink.TUNTAP_MODE_TUN} {
			link := &netlink.Tuntap{
				LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: mode, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
			}
			r.check(r.Host.Do(func() error { return netlink.LinkAdd(link) }))
			r.Cleanup(func() { _ = link.Fds[0].Close() })
			r.check(r.Host.Netlink.LinkSetUp(link))
			a, err := r.tryAttach(name, policyOf(plenty), r.options())
			r.check(err)
			var want policer.Count
			for _, c := range []struct {
				what              string
				mtu, payloadBytes int
				proto             layers.IPProtocol
				want              policer.Count
			}{
				{"44 segments", 1500, 44 * 1448, layers.IPProtocolTCP, packets(44, 1500)},
				{"a full segment", 1500, 1448, layers.IPProtocolTCP, packets(1, 1500)},
				{"a byte more", 1500, 1449, layers.IPProtocolTCP, policer.Count{Packets: 2, Bytes: 1553}},
				{"UDP", 1500, 8000, layers.IPProtocolUDP, packets(1, 8028)},
				{"a jumbo frame", 9000, 8948, layers.IPProtocolTCP, packets(1, 9000)},
				{"three jumbo frames", 9000, 3 * 8948, layers.IPProtocolTCP, packets(3, 9000)},
				{"a usual frame under a lower MTU", 1400, 1448, layers.IPProtocolTCP, packets(1, 1500)},
			} {
				r.check(r.Host.Netlink.LinkSetMTU(link, c.mtu))
				frame := r.frame(0, c.proto, c.payloadBytes)
				if mode == netlink.TUNTAP_MODE_TUN {
					frame = frame[14:]
				}
				_, err := link.Fds[0].Write(frame)
				r.check(err)
				want.Packets, want.Bytes = want.Packets+c.want.Packets, want.Bytes+c.want.Bytes
				equal(r, name+": the total after "+c.what, r.stats(a).Total, want)
			}
		}
	})
}
