package policer

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func everyKey(t testing.TB) *Policy {
	t.Helper()
	p, err := ParseFile("testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func storedFixture(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/stored-v1.bin")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestVersion1StaysReadable(t *testing.T) {
	p := new(Policy)
	if err := p.UnmarshalBinary(storedFixture(t)); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, p, everyKey(t))

	// Both sides above share the key table, so the fields are also spelled out.
	prefix := netip.MustParsePrefix
	wantEqual(t, p.Monitor && p.DropUnparsed, true)
	wantEqual(t, p.Rules[0], Rule{Name: "office", Exempt: true, Match: Match{
		Src: []netip.Prefix{prefix("192.0.2.0/24"), prefix("2001:db8:1::/48")}, Dst: []netip.Prefix{prefix("198.51.100.1/32")}, Fragment: new(false),
	}})
	wantEqual(t, p.Rules[1], Rule{Name: "blocked ports", Block: true, Match: Match{
		Proto: []uint8{6, 253}, SrcPort: []Range{{0, 1023}}, DstPort: []Range{{23, 23}, {135, 139}},
		VLAN: []Range{{0, 0}, {10, 20}}, DSCP: []uint8{46, 7}, SYN: new(true),
	}})
	to := func(text string) Flow { return Flow{Dst: prefix(text), Fields: PerDst} }
	wantEqual(t, p.Rules[2], Rule{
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
	wantEqual(t, p.Rules[3].Action, Action{Kind: ActionMark, Mark: 0x10, MarkMask: 0xf0})
	wantEqual(t, p.Rules[4], Rule{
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
	wantEqual(t, err, nil)
	wantEqual(t, stored, storedFixture(t))
}

// A new key needs a new version of the stored form, and a fixture of that version beside this one.
func TestFixtureUsesEveryKey(t *testing.T) {
	rules := everyKey(t).Rules
	for _, k := range allKeys {
		if k.rule != nil && !slices.ContainsFunc(rules, func(r Rule) bool { return k.rule.isSet(&r) }) {
			t.Errorf("no rule has %s", k.Name)
		}
		if k.override != nil && !slices.ContainsFunc(rules[2].Overrides, func(o Override) bool { return k.override.isSet(&o) }) {
			t.Errorf("no override has %s", k.Name)
		}
	}
}

func TestUnreadableStoredPolicies(t *testing.T) {
	stored := storedFixture(t)
	cases := map[string]string{
		"rules: []":             "not a stored weir policy",
		"weir\x02anything":      "stored by a newer weir, in format 2",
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
		wantEqual(t, p, Policy{Monitor: true})
	}
}
