package policer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/expect"
)

func TestBadSharingIsRefusedAtItsLine(t *testing.T) {
	// The rule starts on line 2, and each | starts another line.
	const (
		rule  = "per: src|rate: 10mbit|"
		tower = rule + "total: 9mbit|pools:|- {name: a, total: 5mbit}|- {name: b, total: 8mbit, pool: a}|overrides:|"
	)
	nested := func(depth int) (text string) {
		for i := range depth {
			text += fmt.Sprintf("|- {name: p%d, total: 1mbit, pool: p%d}", i+1, i)
		}
		return rule + "pools:|- {name: p0, total: 1mbit}" + text
	}
	for _, c := range []struct {
		keys string
		line int
		want string
	}{
		{rule + "pools:|- {name: a, total: 1mbit, pool: b}", 6, `unknown pool "b"`},
		{rule + "pools:|- {name: a, total: 1mbit}|- {name: a, total: 2mbit}", 7, `two pools are named "a", the first at line 6`},
		{rule + "pools:|- {name: a, total: 1mbit, pool: a}", 6, `"a" in "a"`},
		{rule + "pools:|- {name: a, total: 1mbit, pool: b}|- {name: b, total: 1mbit, pool: a}", 6, `"a" in "b" in "a"`},
		{nested(8), 14, "nested 9 deep"},
		{rule + "pools:" + strings.Repeat("|- {name: a, total: 1mbit}", 10_001), 10_006, "at most 10,000 pools"},
		{rule + "pools:|- {name: a}", 6, "has no total"},
		{rule + "pools:|- {total: 1mbit}", 6, "name is empty"},
		{rule + "pools:|- {name: a, total: 1mbit, weight: 2}", 6, `unknown key of a pool "weight"`},
		{rule + "pools:|- {name: a, total: 100pps}", 6, "same unit"},
		{rule + "pools:|- {name: a, total: 1mbit, total-burst: 20}", 6, "no unit of size"},
		{rule + "total: 100pps", 5, "same unit"},
		{rule + "total: 1mbit|total-burst: 20", 6, "no unit of size"},
		{rule + "total-burst: 1s", 5, "needs a total"},
		{rule + "share: by-rate", 5, "needs a total or pools"},
		{rule + "total: 1mbit|algorithm: leaky-bucket", 5, "total needs algorithm token-bucket"},
		{rule + "fair-connections: true|action: delay", 5, "with an action other than delay"},
		{rule + "fair-connections: true|algorithm: leaky-bucket", 5, "needs algorithm token-bucket"},
		{rule + "total: 1mbit|action: delay", 5, "does not go with action delay"},
		{"per: all|total: 1mbit", 4, "per all makes only one"},
		{"block: true|total: 1mbit", 4, "makes no sense"},
		{"per: src|pools: [{name: a, total: 1mbit}]", 4, "give it a rate or a total"},
		{rule + "overrides:|- {flow: 10.0.0.1, weight: 2}", 6, "weight needs a total or pools"},
		{rule + "overrides:|- {flow: 10.0.0.1, guarantee: 1mbit}", 6, "guarantee needs a total or pools"},
		{tower + "- {flow: 10.0.0.1, pool: c}", 10, `unknown pool "c"`},
		{tower + "- {flow: 10.0.0.1, weight: 101}", 10, "from 1 to 100"},
		{tower + "- {flow: 10.0.0.1, guarantee: 5pps}", 10, "same unit"},
		{tower + "- {flow: 10.0.0.1, pool: a, exempt: true}", 10, "an exempt flow has no"},
		{tower + "- {flow: 10.0.0.1, group: g, weight: 2}|- {flow: 10.0.0.2, group: g}", 11, "has weight 1 here and 2"},
		{tower + "- {flow: 10.0.0.1, group: g, guarantee: 1mbit}|- {flow: 10.0.0.2, group: g}", 11, "has guarantee none here and 1mbit"},
		// These are within the limits.
		{nested(7), 0, ""},
		{tower + "- {flow: 10.0.0.0/24, guarantee: 9mbit}", 0, ""},
	} {
		p, err := parseWith("rules:\n- name: r\n  "+strings.ReplaceAll(c.keys, "|", "\n  "), nil)
		if c.line == 0 {
			expect.Equal(t, err, nil)
			wantRoundTrips(t, p)
		} else {
			expect.Invalid(t, err, fmt.Sprintf("line %d: ", c.line), c.want)
		}
	}
}

func TestAGuaranteeOfZeroIsNoneAndNoneExceedsTheRate(t *testing.T) {
	const rule = "per: src, total: 100mbit, "
	plain := mustRule(t, rule+"overrides: [{flow: 10.0.0.1, rate: 30mbit}]")
	for _, zero := range []string{"0", "0.0", "0mbit", "0 kB/s"} {
		expect.Equal(t, mustRule(t, rule+"overrides: [{flow: 10.0.0.1, rate: 30mbit, guarantee: "+zero+"}]"), plain)
		o := Override{Exempt: true, Guarantee: mustRate(t, "1mbit")}
		expect.Equal(t, o.Change(map[string]string{keyGuarantee: zero}), nil)
		expect.Equal(t, o, Override{Exempt: true})
	}
	const export = "overrides-file: {path: d.csv, columns: {flow: IP, guarantee: Min, rate: Max}, unit: mbit}"
	p, err := parseWith(oneRule(rule+export), files{"d.csv": "IP,Min,Max\n10.0.0.1,0,30\n10.0.0.2,55,30\n10.0.0.3,0.5,30\n"})
	expect.Equal(t, err, nil)
	var got []string
	for _, o := range p.Rules[0].WithDefaults().Overrides {
		got = append(got, o.Guarantee.String())
	}
	expect.Equal(t, got, []string{"", "30mbit", "500kbit"})

	_, err = parseWith(oneRule(rule+export), files{"d.csv": "IP,Min,Max\n10.0.0.1,0,0\n"})
	expect.Invalid(t, err, "rate", "is zero")
	_, err = parseWith(oneRule(rule+"overrides: [{flow: 10.0.0.1, guarantee: 0 apples}]"), nil)
	expect.Invalid(t, err, "cannot be read")
}

func TestChangePools(t *testing.T) {
	const head, a, b = "per: src, rate: 9mbit, ", "{name: a, total: 5mbit}", "{name: b, total: 2mbit, pool: a}"
	const both = head + "pools: [" + a + ", " + b + "]"
	for change, after := range map[string]string{
		`name="c, d",total=1mbit,pool=b`: a + ", " + b + `, {name: "c, d", total: 1mbit, pool: b}`,
		"name=a,total-burst=1s":          "{name: a, total: 5mbit, total-burst: 1s}, " + b,
		"name=b,remove":                  a,
		"name=a,remove, Name=b, pool=":   "{name: b, total: 2mbit}",
		"":                               "",
	} {
		r := mustRule(t, both)
		shared := r
		expect.Equal(t, r.Change(map[string]string{keyPools: change}), nil)
		expect.Equal(t, r, mustRule(t, head+"pools: ["+after+"]"))
		expect.Equal(t, shared, mustRule(t, both))
	}
	for change, want := range map[string]string{
		"pools=name=a,remove":       `unknown pool "a"`,
		"pools=name=c,remove":       `unknown pool "c"`,
		"pools=name=c":              "has no total",
		"pools=total=1mbit":         "starts with its name",
		"pools=name=a,name=a":       "two pools",
		"pools=name=a,pool=b":       "lie in each other",
		"pools=name=a,total":        "has no total",
		`pools=name="a,total=1mbit`: "closing quote",
		"algorithm=fixed-window":    "pools needs algorithm token-bucket",
		"per=all":                   "per all",
	} {
		r := mustRule(t, both)
		expect.Invalid(t, r.Change(settings(change)), want)
		expect.Equal(t, r, mustRule(t, both))
	}
}

func TestATotalStandsInForTheRate(t *testing.T) {
	r := mustRule(t, "per: src, total: 8mbit, total-burst: 1s, pools: [{name: a, total: 4mbit}], overrides: [{flow: 10.0.0.1, pool: a}, {flow: 10.0.0.2, rate: 4mbit, block: true}]")
	expect.Equal(t, r.WithDefaults(), mustRule(t, `per: src, prefix4: 32, prefix6: 64, max-flows: 65536, rate: 8mbit, burst: 1MB, total: 8mbit, total-burst: 1MB,
		pools: [{name: a, total: 4mbit, total-burst: 125kB}],
		overrides: [{flow: 10.0.0.1, pool: a, rate: 8mbit, burst: 1MB, weight: 1}, {flow: 10.0.0.2, rate: 4mbit, burst: 125kB, weight: 1, block: true}]`))
}

func TestBanningTwiceExtendsTheBanAndKeepsThePlan(t *testing.T) {
	rule := func(overrides string) Rule { return mustRule(t, "per: src, rate: 1pps, overrides: ["+overrides+"]") }
	const plan = "{flow: [10.0.0.1, 10.0.0.2], rate: 5pps, group: g}"
	r := rule(plan)
	shared, flow := r, r.Overrides[0].Flows[0]
	for _, year := range []int{2030, 2031} {
		r.SetOverride(Override{Flows: []Flow{flow}, Block: true, Until: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)})
	}
	expect.Equal(t, r, rule(plan+", {flow: 10.0.0.1, block: true, until: 2031-01-01T00:00:00Z}"))
	expect.Equal(t, r.RemoveOverride(flow), true)
	expect.Equal(t, r, rule(plan))

	r.SetOverride(Override{Flows: []Flow{flow}, Exempt: true})
	expect.Equal(t, r, rule("{flow: 10.0.0.1, exempt: true}, {flow: 10.0.0.2, rate: 5pps, group: g}"))
	expect.Equal(t, []bool{r.RemoveOverride(Flow{Group: "g"}), r.RemoveOverride(flow), r.RemoveOverride(flow)}, []bool{true, true, false})
	expect.Equal(t, r, rule(""))
	expect.Equal(t, shared, rule(plan))
}

func FuzzPools(f *testing.F) {
	f.Add(`name="b, c",total=1mbit,total-burst=1s,pool=a`)
	f.Add("name=b,total=2kB/s,name=a,remove")
	f.Fuzz(func(t *testing.T, text string) {
		r := mustRule(t, "per: src, total: 9mbit, pools: [{name: a, total: 5mbit}]")
		err := r.Change(map[string]string{keyPools: text})
		wantSound(t, &Policy{Rules: []Rule{r}}, err)
		var again Rule
		expect.Equal(t, again.Set(keyPools, r.Get(keyPools)), nil)
		expect.Equal(t, again.Pools, r.Pools)
	})
}
