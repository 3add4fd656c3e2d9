package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

// outermost is a filter for packets whose first IP header has this right behind it. tshark also
// finds headers inside tunnels and ICMP errors, where weir does not look.
func outermost(protocols string) string {
	const links = `(eth|sll|null|raw|ppp|nflog|ethertype|vlan|ieee8021ad|mpls|pppoes)`
	return fmt.Sprintf(`frame.protocols matches "^(%s:)*%s(:|$)"`, links, protocols)
}

func TestMatchesAgreeWithDisplayFilters(t *testing.T) {
	testnet.RequirePrograms(t, "tshark", "mergecap")
	const ip = `(ip|ipv6(:ipv6[.][a-z]+)*)`
	v4, v6, tcp, udp := outermost("ip"), outermost("ipv6"), outermost(ip+":tcp"), outermost(ip+":udp")
	// A rule sees neighbour discovery only if it asks for it.
	v6 += ` && !(icmpv6.type#1 in {133..137} && ipv6.hlim#1 == 255)`
	filters := map[string]string{
		"length: [60-100, 1400-1500]": fmt.Sprintf("(%s && frame.len >= ip.len#1 && ip.len#1 in {60..100, "+
			"1400..1500}) || (%s && ipv6.plen#1 in {20..60, 1360..1460})", v4, v6),
		"ttl: [1-63, 255]":                        fmt.Sprintf("(%s && ip.ttl#1 in {1..63, 255}) || (%s && ipv6.hlim#1 in {1..63, 255})", v4, v6),
		`tcp-flags: ["ack,!psh,!fin", "syn,ece"]`: tcp + " && (tcp.flags#1 & 0x19 == 0x10 || tcp.flags#1 & 0x42 == 0x42)",
		"icmp-type: [echo-request, time-exceeded, neighbor-solicitation]": fmt.Sprintf("(%s && icmp.type#1 in {8, 11}) || (%s && icmpv6.type#1 in {128, 3, 135})",
			outermost("ip:icmp"), outermost(ip+":icmpv6")),
		`payload: ["0:1603", "2:010000010000", "20:00"]`: fmt.Sprintf(
			"(%s && (tcp.payload[0:2] == 16:03 || tcp.payload[2:6] == 01:00:00:01:00:00 || tcp.payload[20:1] == 00)) || "+
				"(%s && (udp.payload#1[0:2] == 16:03 || udp.payload#1[2:6] == 01:00:00:01:00:00 || udp.payload#1[20:1] == 00))", tcp, udp),
		"proto: tcp, fragment: false, not: {dport: 443, tcp-flags: ack}": tcp + " && !(tcp.dstport#1 == 443 && tcp.flags.ack#1 == 1)",
	}
	paths := publicCaptures(t, "*.pcap*")
	if paths == nil {
		paths = []string{"../../testdata/awkward.pcapng", "../../testdata/link-ethernet.pcap", "../../testdata/demo.pcap"}
	}
	merged := filepath.Join(t.TempDir(), "all.pcapng")
	if out, err := exec.Command("mergecap", append([]string{"-a", "-w", merged}, paths...)...).CombinedOutput(); err != nil {
		t.Fatalf("mergecap: %v\n%s", err, out)
	}
	for match, filter := range filters {
		t.Run(match, func(t *testing.T) {
			t.Parallel()
			want, others := map[int]bool{}, 0
			for _, row := range csvFrom(t, "tshark", append(strings.Fields(
				"-n -o ip.defragment:FALSE -o ipv6.defragment:FALSE -o tcp.desegment_tcp_streams:FALSE -o "+
					"tcp.analyze_sequence_numbers:FALSE "+
					"-o ipv6.tso_support:TRUE -T fields -E header=y -E separator=, -e frame.number -e frame.encap_type"),
				"-r", merged, "-Y", "!frame.encap_type || ("+filter+")")...) {
				// tshark numbers a custom block as if it were a packet.
				if row["frame.encap_type"] == "" {
					others++
				} else {
					want[row.number("frame.number")-others] = true
				}
			}
			t.Logf("tshark shows %d packets", len(want))
			if len(want) == 0 && os.Getenv("WEIR_CAPTURES") != "" {
				t.Error("the filter shows no packet, so the comparison shows little")
			}
			for i, hit := range hitsIn(t, merged, match) {
				if hit != want[i+1] {
					t.Errorf("packet %d: weir %t, tshark %t", i+1, hit, !hit)
				}
			}
		})
	}
}

// hitsIn says for each packet of a capture whether the match holds.
func hitsIn(t *testing.T, path, match string) (hits []bool) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	policy, err := policer.Parse([]byte("unparsed: pass\nfragments: apart\nrules: [{name: a, block: true, match: {" + match + "}}]"))
	check(err)
	engine, err := userspace.New(policy)
	check(err)
	file, err := os.Open(path)
	check(err)
	defer file.Close()
	check(replay.Run(file, &unsplit{Engine: engine}, func(_ policer.Packet, d policer.Decision) error {
		hits = append(hits, d.Verdict == policer.Drop)
		return nil
	}))
	return hits
}

// unsplit takes a packet that offloads merged for one, as tshark does. It also gives each packet a
// second of its own. Captures that are joined go back in time, which would stop the engine's clock, and
// neighbour discovery would then seem too fast to be hidden from rules.
type unsplit struct {
	policer.Engine
	seconds int64
}

func (e *unsplit) Judge(p policer.Packet) (policer.Decision, error) {
	e.seconds++
	p.MTU, p.Time = 0, time.Unix(e.seconds, 0)
	return e.Engine.Judge(p)
}
