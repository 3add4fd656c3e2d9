package policer

import (
	"testing"
	"testing/fstest"

	"github.com/weir/weir/internal/dev/expect"
)

// files holds the texts of the files that a policy under test may name.
type files map[string]string

func parseWith(text string, named files) (*Policy, error) {
	p, _, err := parseWithNotes(text, named)
	return p, err
}

func parseWithNotes(text string, named files) (p *Policy, notes []string, err error) {
	folder := fstest.MapFS{}
	for name, content := range named {
		folder[name] = &fstest.MapFile{Data: []byte(content)}
	}
	rd := Parser{Note: func(note string) { notes = append(notes, note) }}.newReader("")
	rd.files.Open = folder.Open
	p, err = rd.parse([]byte(text))
	return p, notes, err
}

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := parseWith(text, nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// oneRule is a policy with a rule named r that has these keys.
func oneRule(keys string) string { return "rules: [{name: r, " + keys + "}]" }

func mustRule(t testing.TB, keys string) Rule {
	t.Helper()
	return mustParse(t, oneRule(keys)).Rules[0]
}

func mustRate(t testing.TB, text string) Rate {
	t.Helper()
	r, err := ParseRate(text)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// wantRoundTrips checks that a valid policy comes back from its text and from its stored form.
func wantRoundTrips(t testing.TB, p *Policy) {
	t.Helper()
	text, err := p.MarshalText()
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, mustParse(t, string(text)), asShown(p))
	stored, err := p.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	read := new(Policy)
	if err := read.UnmarshalBinary(stored); err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, read, p)
}

// asShown returns the policy with prefix6 spelled out, as its text has it.
func asShown(p *Policy) *Policy {
	p = p.Clone()
	for i := range p.Rules {
		p.Rules[i].Prefix6 = p.Rules[i].WithDefaults().Prefix6
	}
	return p
}
