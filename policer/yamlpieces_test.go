package policer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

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
	expect.Equal(t, len(cutLongLists(whole).pieces), 0)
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
			expect.Equal(t, asShown(mustParse(t, text)), asShown(want))
			if atOnce, _ := cutLongLists(text).mostAtOnce(); atOnce > 1400 {
				t.Errorf("%d of %d lines and values are held at once", atOnce, countValues(text))
			}
		})
	}
}

func TestAliasesWorkInAndOnLongLists(t *testing.T) {
	p := mustParse(t, longRule+"  match:\n    src: &nets\n"+longList("    - %s\n")+"    dst: *nets\n"+
		"  overrides:\n  - {flow: 10.0.0.0/8, rate: &gold 5pps}\n"+longList("  - {flow: %s, rate: *gold}\n"))
	expect.Equal(t, len(p.Rules[0].Match.Dst), 600)
	expect.Equal(t, p.Rules[0].Overrides[600].Rate, mustRate(t, "5pps"))
}

func TestErrorsInAndAfterLongListsHaveTheirLines(t *testing.T) {
	head := longRule + "  overrides:\n" + longList("  - {flow: %s, block: true}\n")
	for last, want := range map[string]string{
		"  - {flow: 10.0.0, block: true}\n":   `line 606: flow "10.0.0"`,
		"  - {flow: 10.0.0.0, block: true}\n": "line 606: rule \"r\": flow src=10.0.0.0 is overridden twice, also at line 6",
		"  - {flow: @x}\n":                    "not valid YAML at or below line 606",
		"  colour: red\n":                     "line 606: unknown key",
	} {
		_, err := parseWith(head+last, nil)
		expect.Invalid(t, err, want)
	}
	_, err := parseWith(longRule+"  match: {src: [\n"+longList("%s,\n")+"10.0.0]}", nil)
	expect.Invalid(t, err, `line 606: src: "10.0.0"`)
	_, err = parseWith("rules: |\n  src:\n"+longList("  - %s\n"), nil)
	expect.Invalid(t, err, "stands inside a text")
}

func TestYAMLPastItsLimitPointsToCSV(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("a:\n", maxTreeValues+1),
		strings.Repeat("\t", maxTreeBytes+1),
		longRule + "  overrides:\n" + longList("  - %s\n") + "  - [" + strings.Repeat("a,", maxTreeValues) + "]",
	} {
		_, err := parseYAML(text)
		expect.Invalid(t, err, "over 4 million lines and values", "CSV")
	}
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
		for _, list := range lists {
			// A key in single quotes keeps its list whole.
			want, err := parseWith(longRule+"  'overrides':"+list+tail, nil)
			got, errCut := parseWith(longRule+"  overrides:"+list+tail, nil)
			if errCut == nil {
				expect.Equal(t, err, nil)
				expect.Equal(t, got, want)
			} else if expect.Invalid(t, errCut); err == nil {
				t.Errorf("only the cut text is refused: %v", errCut)
			}
		}
	})
}
