package yamldoc_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
	"github.com/weir/weir/internal/input/yamldoc"
	"github.com/weir/weir/policer"
)

func parse(text string) (*policer.Policy, error) { return policer.Parse([]byte(text)) }

func mustParse(t *testing.T, text string) *policer.Policy {
	t.Helper()
	p, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const longRule = "rules:\n- name: r\n  per: src\n  rate: 1pps\n"

// longList repeats an item for 600 addresses.
func longList(item string) string {
	var text strings.Builder
	for i := range 600 {
		fmt.Fprintf(&text, item, fmt.Sprintf("10.0.%d.%d", i/256, i%256))
	}
	return text.String()
}

func TestLongListsAreReadInPieces(t *testing.T) {
	whole := longRule + "  match: {'src': [" + longList("%s,") + "]}\n  'overrides': [" + longList(`{flow: %s, group: "a &b"},`) + "]"
	expect.Equal(t, yamldoc.Pieces(whole), 0)
	want := mustParse(t, whole)
	shown, err := want.MarshalText()
	expect.Equal(t, err, nil)
	for name, text := range map[string]string{
		"as shown": string(shown),
		"as JSON": "# src: [" + longList("%s,") + "]\n" + `{"rules":[{"name":"r","per":"src","rate":"1pps","match":{"src":[` +
			strings.TrimSuffix(longList(`"%s",`), ",") + `]},"overrides": [` + longList("\n\t{\"flow\": [\"%s\"], \"group\": \"a \\u0026b\"},") + "\n]}]}",
		"as generated": longRule + "  overrides: # all\n\n# plans\n" + longList("  - flow:\n    - %s\n\n# *note\n    group: \"a &b\"\n") +
			"  match:\n    src: &nets\n" + strings.TrimSuffix(longList("    - %s\n"), "\n"),
	} {
		t.Run(name, func(t *testing.T) {
			again, err := mustParse(t, text).MarshalText()
			expect.Equal(t, err, nil)
			expect.Equal(t, string(again), string(shown))
			if atOnce := yamldoc.MostAtOnce(text); atOnce > 1400 {
				t.Errorf("%d lines and values are held at once", atOnce)
			}
		})
	}
}

func TestAliasesWorkInAndOnLongLists(t *testing.T) {
	p := mustParse(t, longRule+"  match:\n    src: &nets\n"+longList("    - %s\n")+"    dst: *nets\n"+
		"  overrides:\n  - {flow: 10.0.0.0/8, rate: &gold 5pps}\n"+longList("  - {flow: %s, rate: *gold}\n"))
	expect.Equal(t, len(p.Rules[0].Match.Dst), 600)
	expect.Equal(t, p.Rules[0].Overrides[600].Rate.String(), "5pps")
}

func TestErrorsInAndAfterLongListsHaveTheirLines(t *testing.T) {
	head := longRule + "  overrides:\n" + longList("  - {flow: %s, block: true}\n")
	for last, want := range map[string]string{
		"  - {flow: 10.0.0, block: true}\n":   `line 606: flow "10.0.0"`,
		"  - {flow: 10.0.0.0, block: true}\n": "line 606: rule \"r\": flow src=10.0.0.0 is overridden twice, also at line 6",
		"  - {flow: @x}\n":                    "not valid YAML at or below line 606",
		"  colour: red\n":                     "line 606: unknown key",
	} {
		_, err := parse(head + last)
		expect.Invalid(t, err, want)
	}
	_, err := parse(longRule + "  match: {src: [\n" + longList("%s,\n") + "10.0.0]}")
	expect.Invalid(t, err, `line 606: src: "10.0.0"`)
	_, err = parse("rules: |\n  src:\n" + longList("  - %s\n"))
	expect.Invalid(t, err, "stands inside a text")
}

func TestYAMLPastItsLimitPointsToCSV(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("a:\n", yamldoc.MaxTreeValues+1),
		strings.Repeat("\t", yamldoc.MaxTreeBytes+1),
		longRule + "  overrides:\n" + longList("  - %s\n") + "  - [" + strings.Repeat("a,", yamldoc.MaxTreeValues) + "]",
	} {
		_, err := yamldoc.File{}.ParseLarge(text)
		expect.Invalid(t, err, "over 4 million lines and values", "CSV")
	}
	_, err := yamldoc.File{}.ParseLarge(strings.Repeat(",", yamldoc.MaxTextValues+1))
	expect.Invalid(t, err, "16 million")
}

// FuzzPieces checks that cutting a list changes nothing that the library reads from the whole text.
func FuzzPieces(f *testing.F) {
	f.Add("  - flow: 192.0.2.1\n    block: true\n")
	f.Add("# comment\n\n  burst: 5\n- {name: b, block: true}\n")
	f.Add(`{flow: "192.0.2.1", group: "],\""}]`)
	items := longList("{flow: %s, block: true}\n")
	lists := []string{
		"\n  - " + strings.ReplaceAll(strings.TrimSpace(items), "\n", "\n  - ") + "\n",
		" [" + strings.ReplaceAll(items, "\n", ",\n"),
	}
	f.Fuzz(func(t *testing.T, tail string) {
		if strings.Contains(tail, "@") || strings.Contains(strings.ToLower(tail), "-file") {
			return // It could name a file.
		}
		for _, list := range lists {
			// A key in single quotes keeps its list whole.
			want, err := parse(longRule + "  'overrides':" + list + tail)
			got, errCut := parse(longRule + "  overrides:" + list + tail)
			if errCut == nil {
				expect.Equal(t, err, nil)
				expect.Equal(t, got, want)
				continue
			}
			expect.Invalid(t, errCut)
			if err == nil {
				t.Errorf("only the cut text is refused: %v", errCut)
			}
		}
	})
}
