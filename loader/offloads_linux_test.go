package loader

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// frame returns an IPv4 frame from the heavy source to port 9, in a VLAN unless that is 0.
// A TCP header is 32 bytes.
func (r *rig) frame(vlan uint16, protocol layers.IPProtocol, payloadBytes int) []byte {
	ethernet := &layers.Ethernet{
		SrcMAC: r.from.Link.Attrs().HardwareAddr, DstMAC: r.to.Link.Attrs().HardwareAddr, EthernetType: layers.EthernetTypeIPv4,
	}
	stack := []gopacket.SerializableLayer{ethernet}
	if vlan != 0 {
		ethernet.EthernetType = layers.EthernetTypeDot1Q
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: vlan, Priority: 5, Type: layers.EthernetTypeIPv4})
	}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: net.ParseIP(heavy), DstIP: r.to.Addr4.AsSlice()}
	udp := &layers.UDP{SrcPort: 4000, DstPort: 9}
	tcp := &layers.TCP{SrcPort: 4000, DstPort: 9, ACK: true, Options: []layers.TCPOption{
		{OptionType: layers.TCPOptionKindTimestamps, OptionData: make([]byte, 8)},
	}}
	r.check(errors.Join(udp.SetNetworkLayerForChecksum(ip), tcp.SetNetworkLayerForChecksum(ip)))
	transport := map[layers.IPProtocol]gopacket.SerializableLayer{layers.IPProtocolUDP: udp, layers.IPProtocolTCP: tcp}[protocol]
	buffer := gopacket.NewSerializeBuffer()
	r.check(gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		append(stack, ip, transport, gopacket.Payload(make([]byte, payloadBytes)))...))
	return buffer.Bytes()
}

func (r *rig) packetSocket(n *testnet.Namespace, dev string, etherType uint16) *testnet.PacketSocket {
	r.Helper()
	s, err := n.NewPacketSocket(dev, etherType)
	r.check(err)
	r.Cleanup(s.Close)
	return s
}

// aggregateSender returns a func that sends 44 TCP segments of 1,448 bytes as one packet, the
// way a virtual machine does: with a segment size but no count.
func (r *rig) aggregateSender() func() {
	s := r.packetSocket(r.from.Namespace, testnet.Device, 0)
	r.check(s.SetOption(unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
	header := []byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4}
	const headerBytes, segmentBytes, checksumStart, checksumOffset = 66, 1448, 34, 16
	for _, field := range []uint16{headerBytes, segmentBytes, checksumStart, checksumOffset} {
		header = binary.NativeEndian.AppendUint16(header, field)
	}
	aggregate := slices.Concat(header, r.frame(0, layers.IPProtocolTCP, 44*segmentBytes))
	return func() { r.check(s.Send(aggregate)) }
}

const plenty = "name: plenty, per: src, rate: 100gbit, max-flows: 64"

func TestAnAggregateCountsAsItsSegments(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		a := r.attach(plenty)
		tap := r.packetSocket(r.to.Namespace, testnet.Device, unix.ETH_P_IP)
		r.aggregateSender()()
		frames, err := tap.Drain()
		r.check(err)
		if r.hook == TC {
			equal(r, "frames on the link", len(frames), 1)
		}
		equal(r, "TCP", r.stats(a).Total, policer.Count{Packets: 44, Bytes: 66000})

		s := r.sender(light, 9)
		s.Payload = make([]byte, 10*1000+1)
		r.check(errors.Join(s.SetOption(unix.SOL_UDP, unix.UDP_SEGMENT, 1000), s.Send(1)))
		r.arrived()
		equal(r, "UDP", r.flows(a, "")["src="+light], policer.Count{Packets: 11, Bytes: 10*1028 + 29})
	})
}

func TestSegmentsThatGROMergedCountOneByOne(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.check(errors.Join(r.Peer.SetOffload(testnet.Device, testnet.TSO, false), r.Host.SetOffload(testnet.Device, testnet.GRO, true)))
		a := r.attach(plenty)
		sent, merged := r.packetSocket(r.Peer.Namespace, testnet.Device, unix.ETH_P_ALL),
			r.packetSocket(r.Host.Namespace, testnet.Device, unix.ETH_P_IP)
		r.aggregateSender()()
		before, errBefore := sent.Drain()
		after, errAfter := merged.Drain()
		r.check(errors.Join(errBefore, errAfter))
		if len(before) < 44 || len(after) >= 44 {
			r.Fatalf("GRO did not run: %d frames became %d", len(before), len(after))
		}
		equal(r, "total", r.stats(a).Total, policer.Count{Packets: 44, Bytes: 66000})
	})
}

// unclaimed returns the time for which a sender that was kept off the CPU left a full bucket unused.
func unclaimed(times []time.Duration, fillTime time.Duration) (total time.Duration) {
	for i := 1; i < len(times); i++ {
		total += max(0, times[i]-times[i-1]-fillTime)
	}
	return total
}

func TestAggregatesLargerThanTheBurstAverageTheRate(t *testing.T) {
	each(t, []place{atIngress, atEgress}, testnet.Options{}, func(r *rig) {
		const bytesPerSecond, burst, aggregate = 1e6, 16e3, 66e3
		a := r.attach("name: small, per: src, rate: 1MB/s, burst: 16kB")
		send := r.aggregateSender()
		times := []time.Duration{0}
		for start := time.Now(); time.Since(start) < time.Second; time.Sleep(time.Millisecond) {
			send()
			times = append(times, time.Since(start))
		}
		elapsed := times[len(times)-1]
		least := bytesPerSecond*(elapsed-unclaimed(times, 7*time.Millisecond)).Seconds() - aggregate
		most := burst + bytesPerSecond*elapsed.Seconds() + aggregate
		if passed := float64(r.stats(a).Passed.Bytes); passed < least || passed > most {
			r.Errorf("%.0f bytes passed, want %.0f to %.0f", passed, least, most)
		}
	})
}

func TestHeadersOutsideTheLinearAreaAreRead(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		a := r.attach("name: first, per: flow, rate: 1/day, burst: 1, action: dscp=cs1")
		frame := r.frame(0, layers.IPProtocolUDP, 972)
		s := r.packetSocket(r.from.Namespace, testnet.Device, 0)
		r.check(errors.Join(s.Send(frame), s.SendByRing(frame)))
		got, err := r.sink.Drain()
		r.check(err)
		if len(got) != 2 || got[1].TOS != 8<<2 {
			r.Errorf("got %+v, want two packets, the second marked cs1", got)
		}
		name := "src=" + heavy + ",dst=" + r.to.Addr4.String() + ",proto=udp,sport=4000,dport=9"
		equal(r, name, r.flows(a, "")[name], packets(2, 1000))
	})
}

func TestVLANTagsAreSeenInTheFrameAndOffloaded(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		const rule = "name: vlans, per: vlan, rate: 1000pps"
		if r.hook == XDP {
			r.refused(r.attachError(rule), "strips VLAN tags", "--hook tc", "ethtool -K eth0 rxvlan off")
			r.check(r.Host.SetOffload(testnet.Device, testnet.VLAN, false))
		}
		a := r.attach(rule)
		// The kernel moves a received tag out of the frame before TC sees it. So a frame that is
		// sent straight out has its tag inside, and one that is forwarded has it offloaded.
		direct, forwarded := r.packetSocket(r.from.Namespace, testnet.Device, 0), r.forwardedSocket()
		for _, vlan := range []uint16{0, 7, 4094} {
			frame := r.frame(vlan, layers.IPProtocolUDP, 72)
			r.check(direct.Send(frame))
			if r.direction == Egress {
				r.check(forwarded.Send(frame))
			} else {
				r.check(direct.Send(frame))
			}
		}
		r.arrived()
		flows := r.flows(a, "")
		for _, name := range []string{"vlan=0", "vlan=7", "vlan=4094"} {
			equal(r, name, flows[name], packets(2, 100))
		}
	})
}

// forwardedSocket returns a socket whose frames the host receives and sends on through its eth0.
func (r *rig) forwardedSocket() *testnet.PacketSocket {
	r.check(testnet.AddVeth(r.Host.Namespace, "in", r.Host.Namespace, "feed"))
	in, feed := r.link("in"), r.link("feed")
	r.check(errors.Join(r.Host.Netlink.LinkSetUp(in), r.Host.Netlink.LinkSetUp(feed)))
	r.eventually("the feed is up", func() bool { return r.link("feed").Attrs().OperState == netlink.OperUp })
	r.addFilter(in, Ingress, 1, r.program(ebpf.SchedCLS,
		asm.Mov.Imm(asm.R1, int32(r.Host.Link.Attrs().Index)), asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return()))
	return r.packetSocket(r.Host.Namespace, "feed", 0)
}

func (r *rig) link(name string) netlink.Link {
	r.Helper()
	link, err := r.Host.Netlink.LinkByName(name)
	r.check(err)
	return link
}
