package sheet_test

import (
	"os"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
	"github.com/weir/weir/policer"
)

const cleanSheet = "flow,rate\n192.0.2.7,5mbit\n"

// parse reads a policy that names a file with the text.
func parse(t *testing.T, text string) (p *policer.Policy, notes []string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	expect.Equal(t, os.WriteFile("o.csv", []byte(text), 0o600), nil)
	parser := policer.Parser{Note: func(note string) { notes = append(notes, note) }}
	p, err = parser.Parse([]byte(`rules: [{name: r, per: src, rate: 1mbit, overrides-file: o.csv}]`))
	return p, notes, err
}

func TestOverridesFileNotesWhatItSkips(t *testing.T) {
	for text, want := range map[string]string{
		cleanSheet: "",
		"sep=;\n# plans\n;;\nflow;block\n# 192.0.2.1;true\n#192.0.2.2;true\n192.0.2.7;true": "",
		"note,flow,block\n# unpaid, since May\n,192.0.2.7,true\n":                           "",
		"Plans\n192.0.2.1,exported in May\n" + cleanSheet:                                   `o.csv: skipped text above the header on 2 lines, first on line 1: "Plans"`,
		"note,flow,block\n\n#4711 abuse,192.0.2.1,true\n\"#4712, spam\",192.0.2.2,true\n":   `2 comment rows, first on line 3: "#4711 abuse,192.0.2.1,true"`,
		"flow,block\n192.0.2.1,true\n::ffff:192.0.2.1,true\n":                               "first src=::ffff:192.0.2.1, which repeats src=192.0.2.1",
	} {
		_, notes, err := parse(t, text)
		expect.Equal(t, err, nil)
		expect.Note(t, notes, want)
	}
}

func TestRowsThatCouldBeMisreadAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"flow,block,note\n192.0.2.1,true,\"open\n192.0.2.2,true,\n192.0.2.3,true,rack 19\"\n": "line 2: a quote opens a cell here that swallows the rows up to line 4",
		"note;flow;block\n\"open;192.0.2.1;true\n;192.0.2.2;true\nrack 19\";192.0.2.3;true\n": "line 2: a quote opens",
		"192.0.2.1,5mbit\n192.0.2.2,6mbit\nflow,rate\n":                                       "line 1: this row stands above the header, which is on line 3",
		"flow;burst\n192.0.2.1;1.250ms\n":                                                     "is ambiguous",
		"flow,block,note\n192.0.2.1,true,\"a\nb\"\n\n# c\n192.0.2.3,true,rack 19\"\n":         "line 6: a cell has a quote inside it",
		"flow,block,note\n192.0.2.1,true,\"open\n":                                            "line 2: a quoted cell does not end",
		"flow;rate\n192.0.2.1;1.000kbit\n":                                                    "write 1000 if the point marks thousands, or 1.0000 for decimals",
		"flow\tburst\n192.0.2.1\t64.000B\n":                                                   `burst: "64.000B" is ambiguous`,
		"flow,rate\n192.0.2.1,10 mbytes/second\n":                                             "10MiB/second for powers of 1024, as nftables reads it, or 10MB/second",
		"flow,burst\n192.0.2.1,64 kbytes\n":                                                   "64KiB for powers of 1024",
		"flow,rate\n192.0.2.1,1TB/month\n":                                                    "30day",
		"flow,rate\n#N/A,5mbit\n":                                                             `line 2: "#N/A" is a spreadsheet's error value`,
		"flow,group\n192.0.2.1,#REF!\n":                                                       "error value",
		"flow;group\n192.0.2.1;#NV\n":                                                         "error value",
		"flow,group\n192.0.2.1,Err:502\n":                                                     "error value",
		"flow,#REF!\n":                                                                        "error value",
		"Plans, May\nip;Rate;customer\n192.0.2.1;5mbit;a\n":                                   `line 2: the header has no flow column, only "ip, Rate, customer"`,
		"ip,speed\n192.0.2.1,5mbit\n":                                                         `only "ip, speed"`,
		"flow\n192.0.2.1\n":                                                                   "only a flow column",
	} {
		_, _, err := parse(t, text)
		expect.Invalid(t, err, want)
	}
}

func TestDecimalsThatCannotBeThousandsAreRead(t *testing.T) {
	for text, want := range map[string]string{
		"flow,rate\n192.0.2.1,1.544mbit":  "1.544mbit",
		"flow;rate\n192.0.2.1;1.5440mbit": "1.544mbit",
		"flow;rate\n192.0.2.1;0.512mbit":  "512kbit",
	} {
		p, _, err := parse(t, text)
		if err != nil {
			t.Fatal(err)
		}
		expect.Equal(t, p.Rules[0].Overrides[0].Rate.String(), want)
	}
}

func TestNotesAndTimesAreRead(t *testing.T) {
	const one = "{flow: 192.0.2.1, block: true}"
	for _, c := range []struct{ text, want, note string }{
		{"flow,block,note\n192.0.2.1,true,#N/A\n", one, ""},
		{"flow,block,#plan\n192.0.2.1,true,Err:502\n", one, ""},
		{"note,remark,flow,block\n#N/A,\"a, b\",192.0.2.1,true\n", one, ""},
		{"flow,block,note\n192.0.2.1,true,\"was\n192.0.2.9,true,\"\n", one, `inside a quoted cell on 1 line, first on line 3`},
		{"flow,block,note\n192.0.2.1,true,\"was\n192.0.2.8, in May\n192.0.2.9, in June\"\n", one, "on 2 lines"},
		{"note,flow,block\n\"two\nlines\",192.0.2.1,true\n", one, ""},
		{"flow;burst\n192.0.2.1;1.250s\n", "{flow: 192.0.2.1, burst: 1250ms}", ""},
		{"flow\trate\n192.0.2.1\t3MB/1.500s\n", "{flow: 192.0.2.1, rate: 3MB/1500ms}", ""},
	} {
		p, notes, err := parse(t, c.text)
		expect.Equal(t, err, nil)
		want, err := policer.Parse([]byte("rules: [{name: r, per: src, rate: 1mbit, overrides: [" + c.want + "]}]"))
		expect.Equal(t, err, nil)
		expect.Equal(t, p, want)
		expect.Note(t, notes, c.note)
	}
}

func TestALastRowThatMayBeCutOffIsRefused(t *testing.T) {
	const header = "flow;rate;burst;note\n"
	for text, want := range map[string]string{
		header + "198.18.0.91;100pps;3":             "line 2: the file ends in the middle of this row, with 3 of 4 cells, so it may be cut off",
		header + "198.18.0.9":                       "with 1 of 4 cells, so it may be cut off",
		"block,flow\ntrue,192.0.2.1 198.51.100.0/2": `"198.51.100.0/2" has bits set past its length and no line end`,
	} {
		_, _, err := parse(t, text)
		expect.Invalid(t, err, want)
	}
	for _, end := range []string{"\n", "\r", ";", ";a note", "\n# the end", "\n  # the end", "\n  ", "\n;"} {
		p, _, err := parse(t, header+"198.18.0.91;5mbit;30kB"+end)
		if err != nil || len(p.Rules[0].Overrides) != 1 {
			t.Errorf("ending in %q: %v", end, err)
		}
	}
}
