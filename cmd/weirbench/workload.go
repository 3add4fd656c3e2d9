//go:build linux

package main

import (
	"fmt"
	"math/bits"
	"net"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/weir/weir/internal/text/figures"
)

// An allowance is a per-source token bucket, in terms that every contender can state.
type allowance struct {
	name           string
	packets, burst int
	period         string
	// passes says whether the benchmark's packets conform, once each source has sent its first.
	passes bool
}

var (
	overRate = allowance{name: "over the rate", packets: 1, period: "day", burst: 1}
	// One source sends over ten million packets a second at XDP.
	conformingAtXDP = allowance{name: "conforming", packets: 1_000_000_000, period: "second", burst: 1_000_000, passes: true}
	// This is the highest rate that hashlimit takes.
	conformingAtTC = allowance{name: "conforming", packets: 1_000_000, period: "second", burst: 1_000_000, passes: true}
)

func (a allowance) rate() string { return fmt.Sprintf("%d/%s", a.packets, a.period) }

// plan returns the nth of a series of allowances that differ in rate, but not in their verdicts.
func (a allowance) plan(n int) allowance {
	if a.passes {
		n = -n
	}
	a.packets += n
	return a
}

func (a allowance) packetTime() time.Duration {
	periods := map[string]time.Duration{"second": time.Second, "day": 24 * time.Hour}
	return periods[a.period] / time.Duration(a.packets)
}

// A workload is packets from random sources under an allowance.
type workload struct {
	allowance
	// sourceMask has the bits of the source address that vary.
	sourceMask uint32
	// tableFlows is how many flows each contender makes room for.
	tableFlows int
	ipv6, tcp  bool
	// skewed draws sources at XDP by Zipf's law with exponent 1, and not evenly.
	skewed bool
	// steered shares the sources, up to 65,536, out among the cores at XDP, as a NIC's receive-side scaling does.
	steered bool
}

const (
	firstSource     = 0x40000000
	defaultMaxFlows = 65536
)

// fromSources takes a power of two.
func fromSources(sources int, a allowance) workload {
	return workload{allowance: a, sourceMask: uint32(sources - 1), tableFlows: max(sources, defaultMaxFlows)}
}

func (w workload) onQueues() workload {
	w.steered = true
	return w
}

func (w workload) sources() int { return 1 << bits.OnesCount32(w.sourceMask) }

func (w workload) senders() string {
	noun := "source"
	if w.skewed {
		noun = "skewed source"
	}
	return figures.Counted(uint64(w.sources()), noun)
}

func (w workload) String() string { return w.senders() + ", " + w.name }

// rule returns the keys of weir's rule, but for its name and burst.
func (w workload) rule(per string) string {
	return fmt.Sprintf("per: %s, rate: %s, max-flows: %d", per, w.rate(), w.tableFlows)
}

func (w workload) bucketRule(per string) string {
	return fmt.Sprintf("%s, burst: %d", w.rule(per), w.burst)
}

// payloadBytes makes an IPv4 frame of 60 bytes.
const payloadBytes = 18

// frame returns a UDP packet, or a TCP packet over IPv4, from the first source, and where that address's last 32 bits are.
func (w workload) frame(to net.HardwareAddr) (frame []byte, sourceOffset int, err error) {
	ethernet := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, DstMAC: to, EthernetType: layers.EthernetTypeIPv4}
	var ip gopacket.SerializableLayer = &layers.IPv4{
		Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: net.IP{firstSource >> 24, 0, 0, 0}, DstIP: net.IP{10, 0, 0, 1},
	}
	sourceOffset = 14 + 12
	if w.ipv6 {
		ethernet.EthernetType, sourceOffset = layers.EthernetTypeIPv6, 14+20
		ip = &layers.IPv6{
			Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: net.ParseIP("2001:db8::"), DstIP: net.ParseIP("fd00::1"),
		}
	}
	var transport gopacket.SerializableLayer = &layers.UDP{SrcPort: 40000, DstPort: 9}
	if ip4, ok := ip.(*layers.IPv4); ok && w.tcp {
		ip4.Protocol, transport = layers.IPProtocolTCP, &layers.TCP{SrcPort: 40000, DstPort: 9, ACK: true}
	}
	buffer := gopacket.NewSerializeBuffer()
	err = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true},
		ethernet, ip, transport, gopacket.Payload(make([]byte, payloadBytes)))
	return buffer.Bytes(), sourceOffset, err
}
