package snapshot

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

const takenAt = int64(1_800_000_000 * time.Second)

// newTarget returns empty tables, on a machine that has been up for an hour when it is so long after takenAt.
func newTarget(t testing.TB, keys string, after time.Duration) *Target {
	t.Helper()
	p, err := policer.Parse([]byte("rules: [{name: r, rate: 1/s, penalty: 1h, new-flows: 1/s, " + keys + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	clock := compile.Clock{NowNanos: uint64(time.Hour), UnixOffsetNanos: takenAt + int64(after-time.Hour)}
	program, err := compile.Start(compile.ReplaySeed).Next(p, clock, nil)
	if err != nil {
		t.Fatal(err)
	}
	rule := &program.Rules[0]
	pages := func(n uint32) []byte { return make([]byte, int(n)*table.PageBytes) }
	flows := program.Flows(0, pages(rule.SetPages()), pages(rule.AccountPages(len(program.Owners[0]))))
	flows.NowNanos = clock.NowNanos
	return &Target{Flows: flows, Params: rule, Seed: &program.Seed, Clock: clock}
}

func (t *Target) source() *Source {
	return &Source{
		ShapeOf(t.Rule, t.Params), table.OwnPlaces(), t.Keyed.Memory, t.Accounts.Memory, func() []table.Owner { return t.Owners },
	}
}

func (t *Target) listed() (lines []string) {
	_ = table.Visit([]*table.Flows{t.Flows}, func(f policer.FlowStats) error {
		lines = append(lines, fmt.Sprint(f.Flow, " ", f.Matched, f.Exceeded, " ", f.PenaltyLeft))
		return nil
	})
	slices.Sort(lines)
	return lines
}

func readFixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

const fixtureKeys = `per: "src,dport", prefix6: 56, max-flows: 16, overrides: [{flow: "src=192.0.2.9,dport=53", group: ann}]`

func fixtureFlows(penaltyLeft time.Duration) []string {
	return []string{
		fmt.Sprint("group=ann {9 900} {4 400} ", penaltyLeft),
		"src=192.0.2.1,dport=53 {5000000000 7000000000000} {0 0} 0s",
		fmt.Sprint("src=2001:db8:0:100::/56,dport=443 {9 900} {4 400} ", penaltyLeft),
	}
}

// The fixtures never change: a later release must read what this one saved, and the tables that it left running.
func TestStoredFormOfVersion1IsRead(t *testing.T) {
	for after, left := range map[time.Duration]time.Duration{
		20 * time.Second: 40 * time.Second, time.Hour: 0,
		// A machine without a clock of its own starts in the past.
		-40 * 365 * 24 * time.Hour: time.Minute,
	} {
		all, err := Read(readFixture(t, "flows-v1.bin"))
		if err != nil || len(all) != 1 {
			t.Fatal(all, err)
		}
		target := newTarget(t, fixtureKeys, after)
		target.Put(all[0])
		target.Put(all[0])
		want := fixtureFlows(left)
		if left == 0 {
			want = want[1:]
		}
		if got := target.listed(); !slices.Equal(got, want) {
			t.Errorf("after %v: got %q, want %q", after, got, want)
		}
		other := newTarget(t, `per: "src,sport", prefix6: 56`, after)
		other.Put(all[0])
		if other.listed() != nil {
			t.Errorf("a rule with other keys got %q", other.listed())
		}
	}
}

func TestSavedFlowsFollowAnotherPrefixLength(t *testing.T) {
	all, err := Read(readFixture(t, "flows-v1.bin"))
	if err != nil {
		t.Fatal(err)
	}
	saved := fixtureFlows(time.Minute)
	for bits, want := range map[string][]string{
		"64": saved[:2], "32": {saved[0], saved[1], "src=2001:db8::/32,dport=443 {9 900} {4 400} 1m0s"},
	} {
		target := newTarget(t, strings.Replace(fixtureKeys, "56", bits, 1), 0)
		target.Put(all[0].WithoutPenalties())
		target.Put(all[0].Penalties())
		if got := target.listed(); !slices.Equal(got, want) {
			t.Errorf("under /%s: got %q, want %q", bits, got, want)
		}
	}
}

// tablesFixture has the memory of a rule's tables, and their description.
type tablesFixture struct {
	Shape           Shape
	Places          table.Places
	Keyed, Accounts []byte
}

func TestTablesWithADescriptionOfVersion1AreRead(t *testing.T) {
	var f tablesFixture
	if err := json.Unmarshal(readFixture(t, "entries-v1.json"), &f); err != nil {
		t.Fatal(err)
	}
	target := newTarget(t, fixtureKeys, 0)
	source := Source{f.Shape, f.Places, f.Keyed, f.Accounts, func() []table.Owner { return []table.Owner{"ann"} }}
	s, err := source.Take(target.Clock)
	if err != nil {
		t.Fatal(err)
	}
	target.Put(s)
	if !slices.Equal(target.listed(), fixtureFlows(time.Minute)) {
		t.Errorf("got %q", target.listed())
	}
	source.Places.Key[4] = source.EntryBytes
	if _, err := source.Take(target.Clock); err == nil {
		t.Error("a key that lies outside its entry was accepted")
	}
}

func FuzzRead(f *testing.F) {
	fixture := readFixture(f, "flows-v1.bin")
	for length := 0; length < len(fixture); length += 7 {
		f.Add(fixture[:length])
	}
	f.Add(slices.Concat(fixture, fixture))
	f.Fuzz(func(t *testing.T, data []byte) {
		all, _ := Read(data)
		for _, s := range all {
			newTarget(t, fixtureKeys, 0).Put(s)
			once, _ := s.AppendBinary(nil)
			again, err := Read(once)
			if err != nil || len(again) != 1 {
				t.Fatalf("what was read is not read again: %v", err)
			}
			if twice, _ := again[0].AppendBinary(nil); !slices.Equal(once, twice) {
				t.Errorf("%x became %x", once, twice)
			}
		}
	})
}

// regulars returns so many flows from the first on, each of which has sent so many packets.
func regulars(t *Target, first, count int, packets uint64) Snapshot {
	flows := func(yield func(*Flow) bool) {
		for n := first; n < first+count; n++ {
			address := netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
			key, _ := t.Format.Cover(&policer.Flow{Src: netip.PrefixFrom(address, 32)})
			f := Flow{Key: key, CleanInNanos: -int64(time.Minute), Counts: [2]policer.Count{{Packets: packets, Bytes: 100 * packets}}}
			if !yield(&f) {
				return
			}
		}
	}
	return Snapshot{Rule: t.Rule, Per: PerOf(&t.Format), TakenAtNanos: takenAt, Flows: flows}
}

func TestADigestToleratesFewChangesAndAFlood(t *testing.T) {
	const flows = 10_000
	target := newTarget(t, "per: src, max-flows: 16", 0)
	for _, c := range []struct {
		packets      uint64
		first, count int
		isNear       bool
	}{{2, 0, flows, true}, {2, 5, flows, true}, {2, 100, flows, false}, {1, flows, flows, true}, {1, 0, flows + 100, false}} {
		before := regulars(target, 0, flows, c.packets).Digest(flows)
		if regulars(target, c.first, c.count, c.packets).Digest(flows).IsNear(before) != c.isNear {
			t.Errorf("wrong for %+v", c)
		}
	}
}

func BenchmarkAMillionFlows(b *testing.B) {
	const flows, keys = 1 << 20, "per: src, max-flows: 1048576"
	full := newTarget(b, keys, 0)
	full.Put(regulars(full, 0, flows, 50))
	s := full.source().take(full.Clock)
	stored, _ := s.AppendBinary(nil)
	for name, step := range map[string]func(){
		"digest": func() { s.Digest(flows) },
		"store":  func() { _, _ = s.AppendBinary(nil) },
		"carry":  func() { newTarget(b, "per: src, max-flows: 1000000", 0).Carry(full.Params, full.Flows) },
		"restore": func() {
			all, _ := Read(stored)
			newTarget(b, keys, 0).Put(all[0])
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
			b.ReportMetric(float64(len(stored))/flows, "stored-B/flow")
		})
	}
}
