package edit

import (
	"errors"
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

const until = "2100-01-01T00:00:00Z"

// keys reads "rate=5pps block=true".
func keys(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		values[key] = value
	}
	return values
}

// check applies an edit to rules. If want starts with "!", the rest must be in its error.
func check(t *testing.T, rules, want string, apply func(*policer.Policy) error) {
	t.Helper()
	parse := func(rules string) *policer.Policy {
		p, err := policer.Parse([]byte("rules: [" + rules + "]"))
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	p := parse(rules)
	err := apply(p)
	if err == nil {
		err = p.Validate()
	}
	if words, fails := strings.CutPrefix(want, "!"); fails || err != nil {
		if !fails || !errors.Is(err, policer.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("got the error %v, want %s", err, want)
		}
		return
	}
	got, _ := p.MarshalText()
	if wanted, _ := parse(want).MarshalText(); string(got) != string(wanted) {
		t.Errorf("got\n%swant\n%s", got, wanted)
	}
}

func TestSetRule(t *testing.T) {
	const game, bad = "{name: game, per: src, rate: 9pps, burst: 7}", "{name: bad, block: true}"
	for _, c := range []struct{ rule, keys, before, want string }{
		{"game", "rate=5pps", "", "{name: game, per: src, rate: 5pps, burst: 7}," + bad},
		{"new", "per=all rate=5pps", "", game + "," + bad + ",{name: new, per: all, rate: 5pps}"},
		{"new", "exempt=true", "", "{name: new, exempt: true}," + game + "," + bad},
		{"new", "exempt=true", "bad", game + ",{name: new, exempt: true}," + bad},
		{"bad", "", "game", bad + "," + game},
		{"game", "", "bad", game + "," + bad},
		{"game", "", "game", "!before itself"},
		{"game", "", "worse", `!no rule "worse"`},
		{"gmae", "rate=5pps", "", `!did you mean "game"`},
		{"game", "rate=5", "", "!5"},
	} {
		check(t, game+","+bad, c.want, func(p *policer.Policy) error { return SetRule(p, policer.Parser{}, c.rule, keys(c.keys), c.before) })
	}
	check(t, game+","+bad, bad, func(p *policer.Policy) error { return UnsetRule(p, "game") })
	check(t, game, "!the rules are game", func(p *policer.Policy) error { return UnsetRule(p, "uplink") })
}

func withOverrides(list string) string {
	if strings.HasPrefix(list, "!") {
		return list
	}
	return "{name: r, per: src, prefix6: 64, rate: 9pps, overrides: [" + list + "]}"
}

const (
	plan    = "{flow: 10.0.0.1, rate: 50pps, burst: 7}"
	blocked = "{flow: 10.0.0.1, block: true, until: " + until + "}"
	family  = "{flow: [10.0.0.1, 10.0.0.2], rate: 50pps, group: g}"
)

func TestSetOverrides(t *testing.T) {
	for _, c := range []struct{ had, flow, keys, want, note string }{
		{"", "10.0.0.1", "rate=50pps burst=7", plan, ""},
		{"", "2001:db8::7", "block=true", `{flow: "2001:db8::/64", block: true}`, ""},
		{plan, "src=10.0.0.1", "rate=5pps", "{flow: 10.0.0.1, rate: 5pps, burst: 7}", ""},
		{plan, "10.0.0.1", "block=true until=" + until, plan + "," + blocked, ""},
		{blocked, "10.0.0.1", "rate=50pps burst=7", blocked + "," + plan, "lies over"},
		{blocked, "10.0.0.1", "until=2101-01-01T00:00:00Z", strings.Replace(blocked, "2100", "2101", 1), ""},
		{plan + "," + blocked, "10.0.0.1", "until=", "{flow: 10.0.0.1, block: true}", ""},
		{"{flow: [10.0.0.1, 10.0.0.2], rate: 5pps}", "10.0.0.1", "rate=50pps burst=7", "{flow: 10.0.0.2, rate: 5pps}," + plan, ""},
		{family, "10.0.0.3", "group=g", family + ",{flow: 10.0.0.3, rate: 50pps, group: g}", ""},
		{family, "group=g", "rate=5pps", strings.Replace(family, "50", "5", 1), ""},
		{family, "10.0.0.2", "rate=5pps group=", "{flow: 10.0.0.1, rate: 50pps, group: g},{flow: 10.0.0.2, rate: 5pps}", ""},
		{family + "," + blocked, "group=g", "rate=5pps until=" + until, family + ",{flow: [10.0.0.1, 10.0.0.2], rate: 5pps, group: g.timed, until: " + until + "}", ""},
		{family, "group=g", "block=true until=" + until, family + ",{flow: [10.0.0.1, 10.0.0.2], block: true, until: " + until + "}", ""},
		{family, "10.0.0.2", "rate=5pps", "!--flow group=g", ""},
		{family, "group=h", "rate=5pps", `!no group "h"`, ""},
		{"", "10.0.0.1", "block=true until=2001-01-01T00:00:00Z", "!has passed", ""},
		{"", "10.0.0.1", "per=dst", "!belongs to a rule", ""},
		{"", "dport=53", "block=true", "!per src", ""},
	} {
		check(t, withOverrides(c.had), withOverrides(c.want), func(p *policer.Policy) error {
			notes, err := SetOverrides(p, "r", []string{c.flow}, keys(c.keys))
			checkNotes(t, notes, c.note)
			return err
		})
	}
	check(t, "{name: r, per: all, rate: 9pps}", "{name: r, per: all, rate: 5pps}", func(p *policer.Policy) error {
		_, err := SetOverrides(p, "r", []string{"all"}, keys("rate=5pps"))
		return err
	})
}

func TestUnsetOverrides(t *testing.T) {
	for _, c := range []struct{ had, flow, want, note string }{
		{plan, "10.0.0.1", "", ""},
		{plan + "," + blocked, "10.0.0.1", plan, "holds again"},
		{family, "10.0.0.1", "{flow: 10.0.0.2, rate: 50pps, group: g}", ""},
		{family, "group=g", "", ""},
		{family + "," + blocked, "group=g", family, "holds again"},
		{"{flow: 10.0.0.0/8, block: true}", "10.0.0.1", "!no override of exactly", ""},
	} {
		check(t, withOverrides(c.had), withOverrides(c.want), func(p *policer.Policy) error {
			notes, err := UnsetOverrides(p, "r", []string{c.flow})
			checkNotes(t, notes, c.note)
			return err
		})
	}
}

func checkNotes(t *testing.T, notes []string, want string) {
	t.Helper()
	if got := strings.Join(notes, "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("got the notes %q, want %q", got, want)
	}
}
