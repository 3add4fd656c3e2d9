package policer

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

// settings reads "key=value key=value".
func settings(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func TestChangeKeepsWhatStillHasMeaning(t *testing.T) {
	const bucket = "match: {dport: 53}, per: src, prefix6: 64, rate: 1mbit, burst: 9kB, start: empty, overhead: 38, max-flows: 9"
	for _, c := range []struct{ before, change, after string }{
		{bucket, "rate=2mbit", strings.Replace(bucket, "1mbit", "2mbit", 1)},
		{bucket, "dport=80,443", strings.Replace(bucket, "53", "[80, 443]", 1)},
		{bucket, "dport= BURST= start=full", "per: src, prefix6: 64, rate: 1mbit, overhead: 38, max-flows: 9"},
		{bucket, "rate=5pps", "match: {dport: 53}, per: src, prefix6: 64, rate: 5pps, start: empty, max-flows: 9"},
		{bucket, "algorithm=fixed-window per=all", "match: {dport: 53}, per: all, rate: 1mbit, algorithm: fixed-window, overhead: 38"},
		{bucket, "block=true", "match: {dport: 53}, block: true"},
		{bucket, "exempt=false", bucket},
		{"per: src, rate: 1mbit, burst: 1s", "rate=5pps", "per: src, rate: 5pps, burst: 1s"},
		{"per: src, rate: 1pps, action: delay, max-delay: 1s", "action=ecn", "per: src, rate: 1pps, action: ecn"},
		{"per: src, rate: 1pps, algorithm: sliding-window, window: 9s, slots: 3", "algorithm=", "per: src, rate: 1pps"},
		{"block: true", "exempt=true", "exempt: true"},
		{"exempt: true", "block=true", "block: true"},
		{"block: true", "per=dst rate=1pps", "per: dst, rate: 1pps"},
		{"per: src, rate: 1pps, overrides: [{flow: 10.0.0.1, block: true}]", "block=true overrides-file=", "block: true"},
	} {
		r := mustRule(t, c.before)
		expect.Equal(t, r.Change(settings(c.change)), nil)
		expect.Equal(t, r, mustRule(t, c.after))
	}
}

func TestFailedChangeLeavesTheRule(t *testing.T) {
	const keys = "match: {dport: [53, 54]}, per: src, rate: 10pps, action: delay, overrides: [{flow: 10.0.0.1, rate: 5pps}]"
	for change, want := range map[string]string{
		"dport=80 rate=fast":     `rate: "fast"`,
		"rte=1pps":               `did you mean "rate"?`,
		"group=a":                "belongs to an override",
		"window=1s":              "window needs algorithm",
		"burst=64kB":             "counts packets",
		"algorithm=fixed-window": "action delay needs",
		"block=true rate=1pps":   "overrides would be lost",
		"per=all":                "overrides would be lost",
		"per=dst":                "override of src=10.0.0.1",
		"rate=1mbit":             "same unit",
		"rate=":                  "give it a rate",
		"overrides-file=missing": "cannot read",
	} {
		r := mustRule(t, keys)
		expect.Invalid(t, r.Change(settings(change)), want)
		expect.Equal(t, r, mustRule(t, keys))
	}
}

func TestOverrideChange(t *testing.T) {
	override := func(keys string) Override {
		return mustRule(t, "per: src, rate: 10pps, overrides: [{flow: 10.0.0.1, "+keys+"}]").Overrides[0]
	}
	for _, c := range []struct{ before, change, after string }{
		{"rate: 1pps, burst: 3", "rate=2pps", "rate: 2pps, burst: 3"},
		{"rate: 1pps, burst: 3", "burst= until=2030-01-01T00:00:00Z", "rate: 1pps, until: 2030-01-01T00:00:00Z"},
		{"rate: 1pps, burst: 3, group: a", "block=true", "rate: 1pps, burst: 3, group: a, block: true"},
		{"rate: 1pps, group: a, block: true", "block=", "rate: 1pps, group: a"},
		{"rate: 1pps, group: a, block: true", "exempt=true", "exempt: true"},
		{"block: true", "exempt=true", "exempt: true"},
		{"block: true", "rate=2pps", "rate: 2pps"},
		{"block: true", "burst=2", "burst: 2"},
		{"exempt: true", "group=a", "group: a"},
	} {
		o := override(c.before)
		expect.Equal(t, o.Change(settings(c.change)), nil)
		expect.Equal(t, o, override(c.after))
	}
	o := override("rate: 1pps")
	expect.Invalid(t, o.Change(settings("rate=2pps until=soon")), "until: ")
	expect.Invalid(t, o.Change(settings("per=dst")), "belongs to a rule")
	expect.Equal(t, o, override("rate: 1pps"))
}

func TestSetReadsWhatGetReturns(t *testing.T) {
	for _, want := range everyKey(t).Rules {
		got := Rule{Name: want.Name, Overrides: want.Overrides}
		for _, k := range allKeys {
			if value := want.Get(k.Name); value != "" {
				expect.Equal(t, got.Set(k.Name, value), nil)
			}
		}
		expect.Equal(t, got, want)
		expect.Invalid(t, got.Set("src", "10.0.0.1,bad"), "not an address")
		expect.Equal(t, got, want)
	}
}

func TestCloneSharesNothing(t *testing.T) {
	p := everyKey(t)
	clone := p.Clone()
	expect.Equal(t, clone, p)
	office, ports := clone.Rules[0].Match, clone.Rules[1].Match
	clear(office.Src)
	clear(office.Dst)
	clear(ports.Proto)
	clear(ports.SrcPort)
	clear(ports.DstPort)
	clear(ports.VLAN)
	clear(ports.DSCP)
	*office.Fragment, *ports.SYN = true, false
	clear(clone.Rules[2].Overrides[0].Flows)
	clear(clone.Rules[2].Overrides)
	clear(clone.Rules[7].Pools)
	clear(clone.Rules)
	expect.Equal(t, p, everyKey(t))
}
