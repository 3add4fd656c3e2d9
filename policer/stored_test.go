package policer

import (
	"errors"
	"flag"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/expect"
)

var update = flag.Bool("update", false, "write the fixture of the stored form's unreleased version anew")

const newestFixture = "testdata/stored-v3.bin"

func everyKey(t testing.TB) *Policy { return mustParseFile(t, "testdata/every-key.yaml") }

func mustParseFile(t testing.TB, path string) *Policy {
	t.Helper()
	p, err := ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func storedFixture(t testing.TB) []byte { return mustRead(t, newestFixture) }

func mustRead(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestVersion1StaysReadable(t *testing.T) {
	p := new(Policy)
	if err := p.UnmarshalBinary(mustRead(t, "testdata/stored-v1.bin")); err != nil {
		t.Fatal(err)
	}
	want := mustParseFile(t, "testdata/stored-v1.yaml")
	want.FragmentsApart = true // the default when the file was written
	expect.Equal(t, p, want)

	// Both sides above share the key table, so the fields are also spelled out.
	prefix := netip.MustParsePrefix
	expect.Equal(t, p.Monitor && !p.PassUnparsed && p.FragmentsApart, true)
	expect.Equal(t, p.Rules[0], Rule{Name: "office", Exempt: true, Match: Match{
		Src: []netip.Prefix{prefix("192.0.2.0/24"), prefix("2001:db8:1::/48")}, Dst: []netip.Prefix{prefix("198.51.100.1/32")}, Fragment: new(false),
	}})
	expect.Equal(t, p.Rules[1], Rule{Name: "blocked ports", Block: true, Match: Match{
		Proto: []uint8{6, 253}, SrcPort: []Range{{0, 1023}}, DstPort: []Range{{23, 23}, {135, 139}},
		VLAN: []Range{{0, 0}, {10, 20}}, DSCP: []uint8{46, 7}, SYN: new(true),
	}})
	to := func(text string) Flow { return Flow{Dst: prefix(text), Fields: PerDst} }
	expect.Equal(t, p.Rules[2], Rule{
		Name: "subscribers", Per: PerDst, Prefix4: 30, Prefix6: 56,
		Limit:         Limit{Rate: Rate{1, 800, time.Second, true}, Burst: Burst{Bytes: 64_000}, StartEmpty: true},
		OverheadBytes: 38, Action: Action{Kind: ActionDelay}, MaxDelay: 50 * time.Millisecond, MaxFlows: 1000,
		Overrides: []Override{
			{Flows: []Flow{to("203.0.113.4/30"), to("2001:db8:2::/56")}, Rate: mustRate(t, "1GiB/h"), Burst: Burst{Time: 2 * time.Second}, Group: "Müller"},
			{Flows: []Flow{to("203.0.113.0/24")}, Burst: Burst{Bytes: 9000}},
			{Flows: []Flow{to("203.0.113.8/30")}, Exempt: true},
			{Flows: []Flow{to("203.0.113.8/30")}, Block: true, Until: time.Date(2030, 1, 31, 18, 0, 0, 1, time.UTC)},
		},
	})
	expect.Equal(t, p.Rules[3].Action, Action{Kind: ActionMark, Mark: 0x10, MarkMask: 0xf0})
	expect.Equal(t, p.Rules[4], Rule{
		Name: "slotted", Per: PerProto | PerDstPort, Action: Action{Kind: ActionDSCP, DSCP: 10},
		Limit: Limit{Rate: Rate{1, 1e8, 10 * time.Second, false}, Algorithm: SlidingWindow, Window: time.Minute, Slots: 6},
	})
}

func TestEqualPoliciesAreStoredAlike(t *testing.T) {
	p := everyKey(t)
	until := &p.Rules[2].Overrides[3].Until
	*until = until.In(time.FixedZone("east", 3600))
	p.Rules[0].Match.Proto = []uint8{}
	stored, err := p.MarshalBinary()
	expect.Equal(t, err, nil)
	if *update {
		expect.Equal(t, os.WriteFile(newestFixture, stored, 0o644), nil)
	}
	expect.Equal(t, stored, storedFixture(t))
}

func TestVersion3StaysReadable(t *testing.T) {
	p := new(Policy)
	expect.Equal(t, p.UnmarshalBinary(mustRead(t, "testdata/stored-v3.bin")), nil)
	expect.Equal(t, p, everyKey(t))
	expect.Equal(t, p.Rules[7].WithDefaults().Prefix6, 64)
}

func TestEarlierVersionsKeepTheirDefaults(t *testing.T) {
	const keys = "\x01\x01r\x02\x03per\x01\x03src\x04rate\x01\x041pps"
	for _, stored := range []string{"weir\x01\x00" + keys + "\x00\x00", "weir\x02\x00" + keys + "\x00\x00\x00"} {
		p := new(Policy)
		expect.Equal(t, p.UnmarshalBinary([]byte(stored)), nil)
		expect.Equal(t, p, &Policy{PassUnparsed: true, FragmentsApart: true, Rules: []Rule{mustRule(t, "per: src, prefix6: 128, rate: 1pps")}})
		wantRoundTrips(t, p)
	}
}

func TestVersion2StaysReadable(t *testing.T) {
	p, want := new(Policy), mustParseFile(t, "testdata/stored-v2.yaml")
	expect.Equal(t, p.UnmarshalBinary(mustRead(t, "testdata/stored-v2.bin")), nil)
	for i := range want.Rules {
		if want.Rules[i].defaultsToHosts() {
			want.Rules[i].Prefix6 = 128
		}
	}
	expect.Equal(t, p, want)
	const tower = "tower 7, east"
	expect.Equal(t, p.Rules[7], Rule{
		Name: "shared", Per: PerDst, Prefix6: 128,
		Total: mustRate(t, "1gbit"), TotalBurst: Burst{Time: 100 * time.Millisecond}, Share: ShareByRate,
		Pools: []Pool{{tower, mustRate(t, "200mbit"), Burst{Bytes: 2e6}, "north"}, {Name: "north", Total: mustRate(t, "400mbit")}},
		Overrides: []Override{{
			Flows: []Flow{{Dst: netip.MustParsePrefix("100.64.0.10/32"), Fields: PerDst}}, Block: true,
			Rate: mustRate(t, "100mbit"), Group: "A1001", Pool: tower, Weight: 3, Guarantee: mustRate(t, "10mbit"),
		}},
	})
}

// A new key needs a new version of the stored form, and a fixture of that version beside this one.
func TestFixtureUsesEveryKey(t *testing.T) {
	rules := everyKey(t).Rules
	expect.Equal(t, len(everyKey(t).Protect), 2)
	for _, k := range allKeys {
		if k.rule != nil && !slices.ContainsFunc(rules, func(r Rule) bool { return k.rule.isSet(&r) }) {
			t.Errorf("no rule has %s", k.Name)
		}
		if k.override != nil && !slices.ContainsFunc(slices.Concat(rules[2].Overrides, rules[7].Overrides), func(o Override) bool { return k.override.isSet(&o) }) {
			t.Errorf("no override has %s", k.Name)
		}
	}
}

func TestUnreadableStoredPolicies(t *testing.T) {
	stored := storedFixture(t)
	cases := map[string]string{
		"rules: []":             "not a stored weir policy",
		"weir\x04anything":      "stored by a newer weir, in format 4",
		"weir\x00\x00\x00":      "damaged",
		string(stored) + "\x00": "damaged",
		strings.Replace(string(stored), "slotted", "office\n", 1): "damaged",
	}
	for length := len(storedMagic); length < len(stored); length++ {
		cases[string(stored[:length])] = "damaged"
	}
	for data, want := range cases {
		p := Policy{Monitor: true}
		if err := p.UnmarshalBinary([]byte(data)); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrInvalid) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
		expect.Equal(t, p, Policy{Monitor: true})
	}
}
