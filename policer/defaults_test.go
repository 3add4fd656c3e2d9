package policer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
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
	wantEqual(t, os.WriteFile(path, []byte("flow,block\n2001:db8::1,true\n"), 0o600), nil)

	fresh := Rule{Name: "r"}
	wantEqual(t, fresh.Change(map[string]string{"per": "src", "rate": "1pps", "overrides-file": path}), nil)
	wantEqual(t, fresh.Prefix6, 128)

	running := mustRule(t, "per: src, rate: 1pps")
	wantEqual(t, running.Change(map[string]string{"overrides-file": path}), nil)
	wantEqual(t, running.Prefix6, 0)
	wantEqual(t, running.Overrides[0].Flows[0].String(), "src=2001:db8::/64")
}

func TestTextSpellsOutTheDefaultsThatHaveChanged(t *testing.T) {
	p := &Policy{Rules: []Rule{mustRule(t, "per: src, rate: 1pps")}}
	text, err := p.MarshalText()
	wantEqual(t, err, nil)
	for _, line := range []string{"unparsed: drop\n", "fragments: together\n", "prefix6: 64\n"} {
		if !strings.Contains(string(text), line) {
			t.Errorf("%q is not in\n%s", line, text)
		}
	}
}
