package policer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

func TestDefaultPrefix6(t *testing.T) {
	for keys, want := range map[string]struct{ bits, notes int }{
		"per: src":                      {64, 0},
		"per: [src, dst, sport, dport]": {64, 0},
		"per: flow":                     {128, 0},
		"per: [flow, vlan]":             {128, 0},
		"per: src, overrides: [{flow: ['2001:db8::/64', 192.0.2.1, '::ffff:192.0.2.2'], block: true}]": {64, 0},
		"per: src, overrides: [{flow: ['2001:db8::1', '2001:db8::2'], block: true}]":                   {128, 1},
		"per: [src, dst], overrides: [{flow: 'src=::/0,dst=2001:db8::/65', block: true}]":              {128, 1},
		"per: src, prefix6: 64, overrides: [{flow: '2001:db8::1', block: true}]":                       {64, 0},
	} {
		notes := 0
		p, err := Parser{Note: func(string) { notes++ }}.Parse([]byte("rules: [{name: r, rate: 1pps, " + keys + "}]"))
		if err != nil {
			t.Fatal(err)
		}
		if bits := p.Rules[0].WithDefaults().Prefix6; bits != want.bits || notes != want.notes {
			t.Errorf("%s: prefix6 is %d, with %d notes; want %+v", keys, bits, notes, want)
		}
	}
}

func TestOnlyANewRuleTakesPrefix6FromItsOverrides(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plans.csv")
	expect.Equal(t, os.WriteFile(path, []byte("flow,block\n2001:db8::1,true\n"), 0o600), nil)

	fresh := Rule{Name: "r"}
	expect.Equal(t, fresh.Change(map[string]string{"per": "src", "rate": "1pps", "overrides-file": path}), nil)
	expect.Equal(t, fresh.Prefix6, 128)

	running := mustRule(t, "per: src, rate: 1pps")
	expect.Equal(t, running.Change(map[string]string{"overrides-file": path}), nil)
	expect.Equal(t, running.Prefix6, 0)
	expect.Equal(t, running.Overrides[0].Flows[0].String(), "src=2001:db8::/64")
}

func TestTextSpellsOutTheDefaultsThatHaveChanged(t *testing.T) {
	p := &Policy{Rules: []Rule{mustRule(t, "per: src, rate: 1pps")}}
	text, err := p.MarshalText()
	expect.Equal(t, err, nil)
	for _, line := range []string{"unparsed: drop\n", "fragments: together\n", "prefix6: 64\n"} {
		if !strings.Contains(string(text), line) {
			t.Errorf("%q is not in\n%s", line, text)
		}
	}
}

func TestDefaults(t *testing.T) {
	for keys, want := range map[string]uint64{
		"rate: 30/s":                          7,
		"rate: 10/s":                          5,
		"rate: 10mbit":                        312_500,
		"rate: 1mbit":                         65_536,
		"rate: 1mbit, burst: 250ms":           31_250,
		"rate: 30/s, algorithm: leaky-bucket": 7,
		"rate: 100/s, action: delay":          25,
		"rate: 100/s, algorithm: leaky-bucket, action: delay":     10,
		"rate: 10/s, algorithm: leaky-bucket, action: delay":      5,
		"rate: 1mbit, algorithm: leaky-bucket, action: delay":     15_000,
		"rate: 10mbit, algorithm: leaky-bucket, action: delay":    125_000,
		"rate: 100/10s, algorithm: fixed-window":                  100,
		"rate: 3/s, algorithm: sliding-window, window: 1500ms":    4,
		"rate: 1tbit, algorithm: sliding-window, window: 31 days": 125e9 * 86400 * 31,
	} {
		r := mustRule(t, "per: src, "+keys).WithDefaults()
		if got := max(r.Burst.Packets, r.Burst.Bytes, r.Rate.in(r.Window)); got != want {
			t.Errorf("%s: allowance %d, want %d", keys, got, want)
		}
	}
	for written, full := range map[string]string{
		"block: true":                           "block: true",
		"per: src, rate: 100pps, action: delay": "per: src, rate: 100pps, action: delay, burst: 25, max-delay: 100ms, max-flows: 65536, prefix4: 32, prefix6: 64",
		"per: all, rate: 10/min, algorithm: fixed-window, action: mark=7": "per: all, rate: 10/min, algorithm: fixed-window, action: mark=7/0xffffffff, window: 1min",
	} {
		expect.Equal(t, mustRule(t, written).WithDefaults(), mustRule(t, full))
	}
}

func TestOverrideBurstFollowsTheRuleAsWritten(t *testing.T) {
	for burst, want := range map[string]uint64{"": 250, ", burst: 20": 20, ", burst: 2s": 2000} {
		r := mustRule(t, "per: src, rate: 100pps, overrides: [{flow: 192.0.2.1, rate: 1000pps}, {flow: 192.0.2.2, burst: 1s}]"+burst)
		full := r.WithDefaults()
		expect.Equal(t, full.Overrides[0].Burst, Burst{Packets: want})
		expect.Equal(t, full.Overrides[1].Burst, Burst{Packets: 100})
		expect.Equal(t, full.Overrides[1].Rate, r.Rate)
		expect.Equal(t, r.Overrides[0].Burst, Burst{})
	}
}
