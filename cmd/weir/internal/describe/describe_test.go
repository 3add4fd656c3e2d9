package describe

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func parse(t testing.TB, text string) *policer.Policy {
	t.Helper()
	p, err := policer.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func oneRule(keys string) string { return "rules: [{name: r, " + keys + "}]" }

func TestRule(t *testing.T) {
	for keys, want := range map[string]string{
		"exempt: true, match: {proto: [tcp, 253], src: 10.0.0.0/8, sport: 1-9, dst: '::1', dport: [1, 2, 3], vlan: 0, has-dscp: ef, syn: true, fragment: false}": `r: tcp or 253 packets from 10.0.0.0/8 from port 1-9 to ::1 to port 1, 2 or 3 on VLAN 0 with DSCP ef that open a TCP connection and are not fragments
  exempt: later rules do not see them
`,
		"block: true, match: {proto: [200, 201, 202, 203, 204, 205, 206]}": `r: all packets of protocol 200, 201, 202, 203, 204 or 2 more
  blocked: all are dropped
`,
		"per: [src, dport], rate: 10mbit, overhead: 38, action: delay, start: empty": `r: all IP packets
  each source and destination port (IPv4 /32, IPv6 /64) gets 10mbit; excess is delayed by up to 100ms, or else dropped
  token bucket with a burst of 312,500 bytes, starting empty; each packet costs 38 bytes extra; room for 65,536 flows
`,
		"per: all, rate: 100pps, algorithm: leaky-bucket, action: delay": `r: all IP packets
  all together get 100pps; excess is queued, or dropped if the queue is full
  leaky bucket as a queue of 10 packets
`,
		"per: all, rate: 100pps, algorithm: leaky-bucket, action: mark=7": `r: all IP packets
  all together get 100pps; excess gets firewall mark 0x7/0xffffffff
  leaky bucket with a burst of 25 packets
`,
		"per: all, rate: 10/min, algorithm: fixed-window, action: count": `r: all IP packets
  all together get 10/min; excess is counted, and passes
  fixed window of 1min that allows 10 packets
`,
		"per: all, rate: 3/s, algorithm: sliding-window, window: 1500ms, slots: 3, action: dscp=8": `r: all IP packets
  all together get 3pps; excess gets DSCP cs1
  sliding window of 1500ms in 3 slots that allows 4 packets
`,
		`per: vlan, rate: 1pps, algorithm: sliding-window, action: ecn, overrides: [{flow: [1, 2], rate: 120/min, group: a},
		  {flow: 3, exempt: true}, {flow: 3, block: true, until: 2030-01-01T00:00:00Z}, {flow: 4, block: true}, {flow: 5, block: true}, {flow: 6, block: true}]`: `r: all IP packets
  each VLAN gets 1pps; excess gets ECN's congestion mark for a further burst, and is dropped beyond that or if not ECN-capable
  weighted sliding window of 1s that allows 1 packet; room for 65,536 flows
  override vlan=1 and vlan=2: 120/min, 2 packets a window, shared as group a
  override vlan=3: exempt from this rule
  override vlan=3: blocked, until 2030-01-01T00:00:00Z
  override vlan=4: blocked
  override vlan=5: blocked
  and 1 more override
`,
	} {
		if got := Policy(parse(t, oneRule(keys))); got != want {
			t.Errorf("%s:\ngot\n%swant\n%s", keys, got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	const limit = "per: dport, rate: 100pps"
	overridden := func(list string) string { return oneRule(limit + ", overrides: [" + list + "]") }
	for _, c := range []struct {
		before, after string
		want          []string
	}{
		{oneRule(limit), oneRule("per: dport, rate: 100/s"), nil},
		{oneRule("per: src, rate: 1pps, prefix6: 64"), oneRule("per: src, rate: 1pps"), nil},
		{"{unparsed: pass, rules: []}", "{monitor: true, rules: []}",
			[]string{"monitor is now on: only bans drop packets", "unparsed packets are now dropped"}},
		{
			"rules: [{name: a, block: true}, {name: b, block: true}, {name: c, block: true}]",
			"rules: [{name: c, block: true}, {name: d, block: true}, {name: a, block: true}]",
			[]string{"removed rule b", "added rule d", "the rules are in a new order"},
		},
		{oneRule(limit), oneRule("per: dport, rate: 5pps, burst: 7"),
			[]string{"rule r: rate 100pps -> 5pps", "rule r: burst 25 (default) -> 7"}},
		{oneRule(limit), oneRule(limit + ", algorithm: fixed-window"),
			[]string{"rule r: algorithm token-bucket -> fixed-window", "rule r: its flows start afresh"}},
		{oneRule(limit + ", penalty: 1h"), oneRule(limit + ", penalty: 1h, algorithm: fixed-window"),
			[]string{"rule r: algorithm token-bucket -> fixed-window", "rule r: its flows start afresh, but keep their penalties"}},
		{oneRule("per: src, rate: 1pps, prefix4: 24"), oneRule("per: src, rate: 1pps, prefix4: 25"),
			[]string{"rule r: prefix4 24 -> 25", "rule r: its IPv4 flows start afresh"}},
		{oneRule("per: src, rate: 1pps, new-flows: 1/s, prefix6: 128"), oneRule("per: src, rate: 1pps, new-flows: 1/s"),
			[]string{"rule r: prefix6 128 -> 64 (default)",
				"rule r: its IPv6 flows are merged by /64 and start afresh, but stay on record"}},
		{oneRule(limit), oneRule(limit + ", max-flows: 65536"), []string{"rule r: max-flows 65536 (default) -> 65536"}},
		{
			oneRule("block: true, match: {dport: [1, 2, 3, 4, 5, 6, 7]}"), oneRule("block: true, match: {dport: [2, 3, 4, 5, 6, 7, 8, 9]}"),
			[]string{"rule r: dport gains 8 and 9; loses 1"},
		},
		{overridden("{flow: [1, 2], block: true}"), overridden("{flow: 2, block: true}, {flow: 1, block: true}"), nil},
		{
			overridden("{flow: 9, block: true}, {flow: [1, 2, 3], rate: 40pps}, {flow: 8, block: true}"),
			overridden("{flow: 9, block: true}, {flow: 1, rate: 40pps}, {flow: 2, rate: 80pps}, {flow: 9, exempt: true, until: " +
				"2030-01-01T00:00:00Z}, {flow: 8, block: true}"),
			[]string{
				"rule r: changed override dport=2: 80pps, burst 20 packets",
				"rule r: added override dport=9: exempt from this rule, until 2030-01-01T00:00:00Z",
				"rule r: removed override dport=3: 40pps, burst 10 packets",
			},
		},
		{
			overridden("{flow: [1, 2, 3], block: true}"), overridden("{flow: [3, 4, 5, 6], exempt: true}"),
			[]string{"rule r: overrides: 3 added, 1 changed, 2 removed"},
		},
	} {
		if got := Changes(parse(t, c.before), parse(t, c.after)); !slices.Equal(got, c.want) {
			t.Errorf("from %s to %s:\ngot  %q\nwant %q", c.before, c.after, got, c.want)
		}
	}
}

func TestHints(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		oneRule("per: src, rate: 1pps"):                            "",
		oneRule("per: src, rate: 1pps, prefix6: 128"):              "",
		oneRule("per: src, rate: 1pps, match: {dst: 10.0.0.0/8}"):  "",
		oneRule("per: flow, rate: 1pps"):                           "",
		oneRule("per: all, rate: 1mbit, burst: 1kB"):               "MTU 1500",
		oneRule("block: true, match: {src: '::ffff:10.0.0.1'}"):    "",
		oneRule("block: true, match: {src: '::ffff:0:0/96'}"):      "",
		"rules: [{name: a, block: true}, {name: b, exempt: true}]": "move it up",
		"rules: [{name: a, exempt: true}, {name: b, block: true}]": "give it a match",
		oneRule("per: vlan, rate: 1pps, overrides: [{flow: 1, block: true, until: " +
			"2030-01-01T00:00:00Z}]"): "1 override with an until that has passed",
		oneRule("per: vlan, rate: 1pps, overrides: [{flow: 1, block: true, until: 2030-01-01T00:00:01Z}]"): "",
	} {
		got := Hints(parse(t, text), now)
		if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

// BenchmarkSet is all that weir set does to a policy with 100,000 overrides, apart from compiling it.
func BenchmarkSet(b *testing.B) {
	p := parse(b, oneRule("per: src, rate: 10mbit, overrides: [{flow: 10.0.0.0, rate: 50mbit}]"))
	r := &p.Rules[0]
	for i := 1; i < 100_000; i++ {
		o := r.Overrides[0]
		src := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 32)
		o.Flows, o.Group = []policer.Flow{{Src: src, Fields: policer.PerSrc}}, fmt.Sprint("customer ", i/2)
		r.Overrides = append(r.Overrides, o)
	}
	stored, err := p.MarshalBinary()
	for err == nil && b.Loop() {
		before := new(policer.Policy)
		if err = before.UnmarshalBinary(stored); err != nil {
			break
		}
		after := before.Clone()
		err = errors.Join(after.Rules[0].Change(map[string]string{"rate": "20mbit"}), after.Validate())
		after.Rules[0].WithDefaults()
		Changes(before, after)
		_, storeErr := after.MarshalBinary()
		err = errors.Join(err, storeErr)
	}
	if err != nil {
		b.Fatal(err)
	}
}
