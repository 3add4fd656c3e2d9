package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// A csvRow holds a row's cells by their column's name.
type csvRow map[string]string

func (r csvRow) number(column string) int {
	n, _ := strconv.Atoi(r[column])
	return n
}

// csvFrom runs a program that prints CSV with a header.
func csvFrom(t *testing.T, program string, args ...string) (rows []csvRow) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	records, err := csv.NewReader(bytes.NewReader(out)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, record := range records[1:] {
		row := csvRow{}
		for i, name := range records[0] {
			row[name] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func replayTrace(t *testing.T, args ...string) []csvRow {
	t.Helper()
	return csvFrom(t, "weir", append([]string{"replay", "--trace", "-", "--mtu", "0", "--only-direction", "both"}, args...)...)
}

// tshark returns fields of each packet, from the outermost header that has them.
func tshark(t *testing.T, path, fields string) []csvRow {
	t.Helper()
	testnet.RequirePrograms(t, "tshark")
	args := strings.Fields(`-n -o ip.defragment:FALSE -o ipv6.defragment:FALSE -o tcp.desegment_tcp_streams:FALSE
		-o ip.check_checksum:TRUE -o ipv6.tso_support:TRUE
	 -T fields -E header=y -E separator=, -E quote=d -E occurrence=f -e frame.encap_type`)
	for field := range strings.FieldsSeq(fields) {
		args = append(args, "-e", field)
	}
	// tshark lists a custom block as if it were a packet.
	return slices.DeleteFunc(csvFrom(t, "tshark", append(args, "-r", path)...), func(r csvRow) bool { return r["frame.encap_type"] == "" })
}

// publicCaptures lists the matching files of the folder that WEIR_CAPTURES names, if it names one.
func publicCaptures(t *testing.T, pattern string) []string {
	t.Helper()
	folder := os.Getenv("WEIR_CAPTURES")
	if folder == "" {
		return nil
	}
	paths, _ := filepath.Glob(filepath.Join(folder, pattern))
	if len(paths) == 0 {
		t.Fatalf("no %s in %s", pattern, folder)
	}
	return paths
}

const tsharkFlowFields = `frame.time_epoch frame.len frame.protocols ip.src ip.dst ip.proto ip.len ip.frag_offset ip.cur_rt
	sll.ifindex mpls.bottom
	ipv6.src ipv6.dst ipv6.plen ipv6.nxt ipv6.hopopts.nxt ipv6.routing.nxt ipv6.fraghdr.nxt ipv6.fraghdr.offset ipv6.dstopts.nxt
	tcp.srcport tcp.dstport udp.srcport udp.dstport sctp.srcport sctp.dstport`

// tsharkFlow works out a packet's flow and size from tshark's dissection.
func tsharkFlow(r csvRow) (name string, size int) {
	headerBytes := map[string]int{
		"nflog": 0, "eth": 14, "sll": 16, "null": 4, "raw": 0, "ppp": 4, "ethertype": 0, "vlan": 4, "ieee8021ad": 4, "mpls": 4, "pppoes": 4,
	}
	if r["sll.ifindex"] != "" {
		headerBytes["sll"] = 20
	}
	if r["mpls.bottom"] == "0" {
		headerBytes["mpls"] = 8
	}
	// With a source route, tshark calls the last hop the destination.
	r["ip.dst"] = cmp.Or(r["ip.cur_rt"], r["ip.dst"])

	size, network := r.number("frame.len"), ""
	for layer := range strings.SplitSeq(r["frame.protocols"], ":") {
		n, isLink := headerBytes[layer]
		network = layer
		if !isLink {
			break
		}
		size -= n
	}
	proto, ipBytes, later := r.number("ip.proto"), r.number("ip.len"), r.number("ip.frag_offset") > 0
	if network == "ipv6" {
		proto, ipBytes, later = r.number("ipv6.nxt"), 40+r.number("ipv6.plen"), r.number("ipv6.fraghdr.offset") > 0
		for range 8 {
			if extension, ok := map[int]string{0: "hopopts", 43: "routing", 44: "fraghdr", 60: "dstopts"}[proto]; ok {
				proto = r.number("ipv6." + extension + ".nxt")
			}
		}
	} else if network != "ip" {
		return "", size
	}
	if strings.HasPrefix(r["frame.protocols"], "nflog") {
		size = ipBytes
	} else if size <= 46 {
		size = min(size, ipBytes)
	}
	host := func(field string) netip.Prefix {
		addr := netip.MustParseAddr(r[network+field])
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	flow := policer.Flow{Fields: policer.PerFlow, Src: host(".src"), Dst: host(".dst"), Proto: uint8(proto)}
	if transport := map[int]string{6: "tcp", 17: "udp", 132: "sctp"}[proto]; !later {
		flow.SrcPort, flow.DstPort = uint16(r.number(transport+".srcport")), uint16(r.number(transport+".dstport"))
	}
	return flow.String(), size
}

func TestReplayAgreesWithTshark(t *testing.T) {
	ours, _ := filepath.Glob("../../testdata/*.pcap*")
	for _, path := range append(publicCaptures(t, "*.pcap*"), ours...) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			want, got := tshark(t, path, tsharkFlowFields), replayTrace(t, path, "--per", "flow", "--rate", "20pps")
			if len(got) != len(want) {
				t.Fatalf("%d packets, tshark has %d", len(got), len(want))
			}
			for i, row := range got {
				flow, size := tsharkFlow(want[i])
				if row["flow"] != flow || row.number("bytes") != size {
					t.Fatalf("got %v, want %q of %d bytes, from %s", row, flow, size, want[i]["frame.protocols"])
				}
				epoch := want[i]["frame.time_epoch"]
				if seconds, _ := strconv.ParseFloat(epoch, 64); seconds > 0 && seconds < 1<<32 && row["time"] != epoch {
					t.Fatalf("got %v, want time %s", row, epoch)
				}
			}
		})
	}
}

func TestWrittenCapturesOpenInTshark(t *testing.T) {
	const fields = "frame.time_epoch frame.len frame.cap_len ip.dsfield ip.checksum.status ipv6.tclass"
	for _, inputs := range [][]string{{"link-sll2.pcap"}, {"awkward.pcapng", "link-sll2.pcap", "link-raw.pcap"}} {
		t.Run(strings.Join(inputs, "+"), func(t *testing.T) {
			t.Parallel()
			passed, dropped := filepath.Join(t.TempDir(), "passed.pcap.gz"), filepath.Join(t.TempDir(), "dropped")
			args := []string{"-f", "../../testdata/actions.yaml", "-w", passed, "--dropped", dropped}
			var arrived []csvRow
			for _, name := range inputs {
				args = append(args, "../../testdata/"+name)
				arrived = append(arrived, tshark(t, "../../testdata/"+name, fields)...)
			}
			byTime := func(a, b csvRow) int { return cmp.Compare(a["frame.time_epoch"], b["frame.time_epoch"]) }
			slices.SortStableFunc(arrived, byTime)

			want, verdicts := map[string][]csvRow{}, map[string]bool{}
			for i, judged := range replayTrace(t, args...) {
				file, packet := passed, arrived[i]
				verdicts[judged["verdict"]] = true
				switch {
				case judged["verdict"] == "drop":
					file = dropped
				case judged["verdict"] == "delay":
					nanos, _ := strconv.Atoi(strings.Replace(judged["time"], ".", "", 1))
					nanos += judged.number("delay_ns")
					packet["frame.time_epoch"] = fmt.Sprintf("%d.%09d", nanos/1e9, nanos%1e9)
				case judged["rule"] == "quic":
					packet["ipv6.tclass"] = "0x00000003"
				case judged["rule"] == "dns" && packet["ip.dsfield"] == "":
					packet["ipv6.tclass"] = "0x00000020"
				case judged["rule"] == "dns":
					packet["ip.dsfield"] = "0x20"
				}
				want[file] = append(want[file], packet)
			}
			if len(verdicts) != 4 {
				t.Fatalf("only these verdicts: %v", verdicts)
			}
			for file, packets := range want {
				slices.SortStableFunc(packets, byTime)
				if got := tshark(t, file, fields); fmt.Sprint(got) != fmt.Sprint(packets) {
					t.Errorf("%s holds\n%v\nwant\n%v", file, got, packets)
				}
			}
		})
	}
}

func TestMirroredPacketsAgreeWithTshark(t *testing.T) {
	testnet.RequirePrograms(t, "tshark")
	const path = "../../testdata/mirror.pcap"
	got := replayTrace(t, path, "--mirrored", "--block")
	want := csvFrom(t, "tshark", strings.Fields("-n -T fields -E header=y -E separator=, -E occurrence=l -e ip.src -e ip.len -r "+path)...)
	if len(got) != len(want) {
		t.Fatalf("%d packets, tshark has %d", len(got), len(want))
	}
	for i, row := range got {
		if !strings.Contains(row["flow"], want[i]["ip.src"]) || row["bytes"] != want[i]["ip.len"] {
			t.Fatalf("got %v, want %v", row, want[i])
		}
	}
}

func TestCompressedCapturesOpenInTsharkAndAgain(t *testing.T) {
	for name, magic := range map[string]string{"out.pcap.zst": "\x28\xb5\x2f\xfd", "out.pcapng.lz4": "\x04\x22\x4d\x18"} {
		path := filepath.Join(t.TempDir(), name)
		want := replayTrace(t, "../../testdata/link-raw.pcap", "--block", "--dropped", path)
		if packed, err := os.ReadFile(path); err != nil || !bytes.HasPrefix(packed, []byte(magic)) {
			t.Errorf("%s starts with %.4q, %v", name, packed, err)
		}
		if got := tshark(t, path, "frame.len"); len(got) != len(want) {
			t.Errorf("%s: tshark reads %d packets of %d", name, len(got), len(want))
		}
		if got := replayTrace(t, path, "--block"); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
