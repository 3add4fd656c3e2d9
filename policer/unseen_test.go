package policer

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

// waysToOverride blocks a flow of a rule with these keys, inline and from a file.
func waysToOverride(keys, flow string) map[string]func() (*Policy, error) {
	return map[string]func() (*Policy, error){
		"line 1": func() (*Policy, error) {
			return parseWith(oneRule(keys+", rate: 1pps, overrides: [{flow: '"+flow+"', block: true}]"), nil)
		},
		"o.csv line 2": func() (*Policy, error) {
			return parseWith(oneRule(keys+", rate: 1pps, overrides-file: o.csv"), files{"o.csv": "flow|block\n" + flow + "|true\n"})
		},
	}
}

func TestPrefixLongerThanTheFlowsIsABadRow(t *testing.T) {
	for _, c := range []struct{ keys, flow, key, named string }{
		{"per: src, prefix6: 56", "2001:db8:99:1::/64", "prefix6", ""},
		{"per: src, prefix6: 56", "2001:db8:99:1::1/128", "prefix6", ""},
		{"per: dst, prefix4: 24", "dst=192.0.2.7/32", "prefix4", ""},
		{"per: src, prefix4: 24", "::ffff:192.0.2.16/124", "prefix4", ""},
		{"per: [src, dst], prefix4: 24", "src=10.0.0.1,dst=192.0.2.128/25", "prefix4", ""},
		{"per: [src, dst], prefix4: 24", "src=10.0.0.1,dst=192.0.2.0/24", "", "src=10.0.0.0/24,dst=192.0.2.0/24"},
		{"per: src, prefix6: 56", "2001:db8:99:1::1", "", "src=2001:db8:99::/56"},
		{"per: src, prefix6: 56", "2001:db8:99::/48", "", "src=2001:db8:99::/48"},
	} {
		for where, parse := range waysToOverride(c.keys, c.flow) {
			p, err := parse()
			if c.key != "" {
				expect.Invalid(t, err, where, c.key)
			} else if expect.Equal(t, err, nil); err == nil {
				expect.Equal(t, p.Rules[0].Overrides[0].Flows[0].String(), c.named)
			}
		}
	}
	r := mustRule(t, "per: src, prefix6: 56, rate: 1pps")
	_, err := r.ParseFlow("2001:db8:99:1::/64")
	expect.Invalid(t, err, "prefix6", "name 2001:db8:99::/56")
	r.SetOverride(Override{Flows: []Flow{{Fields: PerSrc, Src: netip.MustParsePrefix("2001:db8:99:1::/64")}}, Block: true})
	expect.Invalid(t, (&Policy{Rules: []Rule{r}}).Validate(), "prefix6")
}

func TestOverrideThatTheRuleNeverSeesIsABadRow(t *testing.T) {
	const tuple = "src=192.0.2.1,dst=198.51.100.1,proto=udp,sport=4000,dport=53"
	for _, c := range []struct{ per, match, flow, cause string }{
		{"dst", "dst: 100.64.0.0/10", "203.0.113.5", "dst"},
		{"dst", "dst: 100.64.0.0/10", "100.127.255.255", ""},
		{"dst", "dst: 100.64.0.0/10", "100.0.0.0/8", ""},
		{"dst", "dst: 100.64.0.0/10", "2001:db8::/64", "dst"},
		{"src", "src: '::/0'", "192.0.2.1", "src"},
		{"src", "dst: 100.64.0.0/10", "2001:db8::/64", "dst"},
		{"src", "dst: 100.64.0.0/10", "203.0.113.5", ""},
		{"src", "not: {src: [10.0.0.0/9, 10.128.0.0/9]}", "10.0.0.0/8", "not"},
		{"src", "not: {src: 10.0.0.0/9}", "10.0.0.0/8", ""},
		{"src", "not: {src: 10.0.0.0/8}", "2001:db8::/64", ""},
		{"src", "src: [10.0.0.0/9, 11.0.0.0/8], not: {src: 10.0.0.0/9}", "10.0.0.0/8", "not"},
		{"src", "not: {src: 10.0.0.0/8, dport: 53}", "10.0.0.1", ""},
		{"src", "dport: 53, not: {src: 10.0.0.0/8, dport: [53, 123]}", "10.0.0.1", "not"},
		{"src", "not: {dst: 10.0.0.0/8}", "10.0.0.1", ""},
		{"flow", "dport: 53", tuple, ""},
		{"flow", "dport: [80, 443]", tuple, "dport"},
		{"flow", "sport: 1-1023", tuple, "sport"},
		{"flow", "syn: true", tuple, "proto"},
		{"flow", "not: {proto: udp, dport: 50-60}", tuple, "not"},
		{"flow", "not: {proto: tcp, dport: 50-60}", tuple, ""},
		{"dport", "not: {dport: 0-1023}", "0", ""},
		{"vlan", "vlan: 10-20", "21", "vlan"},
		{"interface", "dst: 10.0.0.0/8, not: {src: 10.0.0.0/8}", "veth7", ""},
	} {
		for where, parse := range waysToOverride("per: "+c.per+", match: {"+c.match+"}", c.flow) {
			if _, err := parse(); c.cause != "" {
				expect.Invalid(t, err, where, "never sees", "because of its "+c.cause+":")
			} else if err != nil {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
}

func TestStoredOverrideThatTheRuleNeverSeesStays(t *testing.T) {
	p := mustParse(t, oneRule("per: dst, rate: 1pps, overrides: [{flow: [100.64.0.1, 203.0.113.5], block: true}]"))
	var notes []string
	parser := Parser{Note: func(note string) { notes = append(notes, note) }}
	expect.Equal(t, parser.Change(&p.Rules[0], map[string]string{"dst": "100.64.0.0/10"}), nil)
	expect.Note(t, notes, "1 overridden flow, first dst=203.0.113.5")

	stored, err := p.MarshalBinary()
	expect.Equal(t, err, nil)
	read := new(Policy)
	expect.Equal(t, read.UnmarshalBinary(stored), nil)
	expect.Equal(t, read, p)
	expect.Equal(t, read.Rules[0].Change(map[string]string{"rate": "2pps"}), nil)

	text, err := p.MarshalText()
	expect.Equal(t, err, nil)
	expect.Equal(t, strings.Contains(string(text), "# - {flow: 203.0.113.5, block: true}\n"), true)
	expect.Equal(t, mustParse(t, string(text)).Rules[0].Overrides, []Override{{Flows: p.Rules[0].Overrides[0].Flows[:1], Block: true}})
}
