package conformance

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace/replay"
)

const testdata = "../../../testdata"

// A keeper is an engine that only keeps the packets.
type keeper []policer.Packet

func (k *keeper) Judge(p policer.Packet) (policer.Decision, error) {
	p.Data = slices.Clone(p.Data)
	*k = append(*k, p)
	return policer.Decision{}, nil
}

func readCapture(t testing.TB, path string) []policer.Packet {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	var packets keeper
	must(t, replay.Run(file, &packets, nil))
	return packets
}

func capturesIn(t testing.TB, folder string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, "*.pcap*"))
	if len(paths) == 0 {
		t.Fatalf("no captures in %s (%v)", folder, err)
	}
	return paths
}

func publicCaptures(t testing.TB) []string {
	t.Helper()
	return capturesIn(t, cmp.Or(os.Getenv("WEIR_CAPTURES"), testdata))
}

func (s *subject) trace(packets []policer.Packet) (decisions []policer.Decision) {
	s.t.Helper()
	s.withoutOracle()
	for _, p := range packets {
		d, err := s.engine.Judge(p)
		must(s.t, err)
		decisions = append(decisions, d)
	}
	return decisions
}

func policyFile(t testing.TB, name string) *policer.Policy {
	t.Helper()
	p, err := policer.ParseFile(filepath.Join(testdata, name))
	must(t, err)
	return p
}

func wantSameTraces(t *testing.T, p *policer.Policy, packets []policer.Packet) {
	reference := inGo.start(t, p)
	want := reference.trace(packets)
	wantStats, wantFlows := reference.stats(), reference.flows("")
	if wantStats.Dropped.Packets == 0 {
		t.Error("the policy drops nothing, so the comparison shows little")
	}
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		for i, got := range s.trace(packets) {
			if got != want[i] {
				t.Fatalf("packet %d, %x:\n got %+v\nwant %+v", i+1, packets[i].Data, got, want[i])
			}
		}
		equal(t, "counters", s.stats(), wantStats)
		equal(t, "flows", s.flows(""), wantFlows)
	})
}

func TestSampleCapturesGiveOneTrace(t *testing.T) {
	for capture, policy := range map[string]string{"demo.pcap": "demo.yaml", "awkward.pcapng": "actions.yaml"} {
		t.Run(capture, func(t *testing.T) {
			wantSameTraces(t, policyFile(t, policy), readCapture(t, filepath.Join(testdata, capture)))
		})
	}
}

func TestCopiesBehindOtherLinksGiveOneTrace(t *testing.T) {
	p := policyFile(t, "actions.yaml")
	read := func(link string) []policer.Packet {
		return readCapture(t, filepath.Join(testdata, "link-"+link+".pcap"))
	}
	want := inGo.start(t, p).trace(read("ethernet"))
	for _, link := range []string{"sll", "sll2", "raw", "null", "ppp"} {
		t.Run(link, func(t *testing.T) {
			onEveryEngine(t, p, func(t *testing.T, s *subject) { equal(t, "trace", s.trace(read(link)), want) })
		})
	}
}

func TestPublicCapturesGiveOneTrace(t *testing.T) {
	// The captures follow one another, each shifted to start where the last one ended.
	var all []policer.Packet
	end := epoch
	for _, path := range publicCaptures(t) {
		packets := readCapture(t, path)
		for _, p := range packets[:min(len(packets), scaled(len(packets), 50))] {
			p.Time, p.MTU = end.Add(min(p.Time.Sub(packets[0].Time), day)), 1500
			all = append(all, p)
		}
		end = all[len(all)-1].Time
	}
	wantSameTraces(t, rules(t,
		"per: flow, rate: 20pps, max-flows: 64",
		"per: src, prefix6: 64, rate: 200kbit, algorithm: sliding-window, action: dscp=cs1"), all)
}
