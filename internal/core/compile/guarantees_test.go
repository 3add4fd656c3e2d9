package compile

import (
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

func TestGuaranteesAreScaledToTheirTotals(t *testing.T) {
	const (
		rule  = "{name: r, per: src, total: 9mbit, pools: [{name: a, total: 5mbit}, {name: b, total: 8mbit, pool: a}], overrides: ["
		until = ", until: 2030-01-01T00:00:00Z}"
	)
	for _, c := range []struct{ overrides, want, warning string }{
		{"{flow: 10.0.0.1, guarantee: 4mbit}, {flow: 10.0.0.2, pool: b, guarantee: 5mbit}", "4mbit 5mbit", ""},
		{"{flow: 10.0.0.1, guarantee: 55mbit, rate: 3mbit}, {flow: 10.0.0.2, guarantee: 6mbit}", "3mbit 6mbit", ""},
		{"{flow: 10.0.0.0/24, group: g, guarantee: 9mbit}, {flow: 10.0.1.1, group: g, guarantee: 9mbit}", "9mbit 9mbit", ""},
		{"{flow: 10.0.0.1, guarantee: 9mbit}, {flow: 10.0.0.1, guarantee: 8mbit" + until, "9mbit 8mbit", ""},
		{"{flow: 10.0.0.1, guarantee: 4mbit, block: true}, {flow: 10.0.0.2, guarantee: 8mbit}", "3mbit 6mbit", `rule "r", and are scaled down to 75%:`},
		{"{flow: 10.0.0.0/24, guarantee: 1mbit}", "35.15kbit", "to 3.51%"},
		{"{flow: 10.0.0.1, group: g, guarantee: 6mbit}, {flow: group=h, guarantee: 6mbit" + until, "4.5mbit 4.5mbit", "to 75%"},
		// What a pool cannot keep does not count against the flows outside it.
		{"{flow: [10.0.0.1, 10.0.0.2], pool: b, guarantee: 4mbit}, {flow: 10.0.0.3, guarantee: 4mbit}", "2.5mbit 4mbit", `pool "a" in rule "r"`},
		{"{flow: [10.0.0.1, 10.0.0.2], pool: b, guarantee: 8mbit}, {flow: 10.0.0.3, guarantee: 5mbit}", "2.25mbit 4.5mbit", "2 other totals"},
		{`{flow: "2001::/16", guarantee: 1mbit}`, "", "to 0%"},
	} {
		p, err := policer.Parse([]byte("rules: [" + rule + c.overrides + "]}]"))
		if err != nil {
			t.Fatal(err)
		}
		source := p.Rules[0].WithDefaults()
		overbooked := OverbookingsOf(&source)
		overbooked.Scale(&source, source.Overrides)
		var got []string
		for _, o := range source.Overrides {
			got = append(got, o.Guarantee.String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: the guarantees are %q, want %q", c.overrides, got, c.want)
		}
		if (overbooked == nil) != (c.warning == "") || overbooked != nil && !strings.Contains(overbooked.String(), c.warning) {
			t.Errorf("%s: overbooked are %#v, want %q", c.overrides, overbooked, c.warning)
		}
	}
}
