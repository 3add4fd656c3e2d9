package policer

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/weir/weir/internal/dev/expect"
)

func utf16LE(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func parseSheet(text string) (*Policy, error) {
	return parseWith(oneRule("per: src, rate: 1mbit, overrides-file: o.csv"), files{"o.csv": text})
}

func parseList(text string) (*Policy, error) {
	return parseWith(oneRule(`block: true, match: {src: "@list"}`), files{"list": text})
}

const cleanSheet = "flow,rate,group,block\n192.0.2.7,2.5mbit,Müller,\n2001:db8::/56,,,true\n"

func TestOverridesFileAsPeopleSaveIt(t *testing.T) {
	want := mustParse(t, oneRule(`per: src, rate: 1mbit, overrides: [{flow: 192.0.2.7, rate: 2.5mbit, group: Müller}, {flow: "2001:db8::/56", block: true}]`))
	for name, text := range map[string]string{
		"clean":           cleanSheet,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(cleanSheet, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(cleanSheet, "\n", "\r"),
		"UTF-16 and tabs": utf16LE(strings.ReplaceAll(cleanSheet, ",", "\t")),
		"sep line":        "sep=;\n" + strings.ReplaceAll(cleanSheet, ",", ";"),
		"title":           "Plans by flow, \"December\n,,,\n\n" + cleanSheet,
		"comments":        "# flow,rate\n" + cleanSheet + "# a 5\" disk\n  # indented\n\"# quoted, by a spreadsheet\",,,\n,,,\n \n",
		"typed loosely":   " Block ; FLOW ; Rate ; Group ;\n no; \"192.0.2.7\"; 2.5 Mbit/s ; Müller\n TRUE ; src=2001:DB8::/56;;;",
		"notes":           ",Remarks,flow,#customer,rate,group,block\n,\"two\nlines\",192.0.2.7,17,2.5mbit,Müller\n,caf\xe9,2001:db8::/56,18,,,1\n",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := parseSheet(text)
			expect.Equal(t, err, nil)
			expect.Equal(t, got, want)
		})
	}
}

func TestOverridesFileRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "o.csv has no header",
		"192.0.2.7,5mbit\n":                      "o.csv has no header",
		"PK\x03\x04\x00":                         "from a spreadsheet, as CSV",
		"title\nflow,brust\n":                    `o.csv line 2: unknown key "brust": did you mean "burst"?`,
		"flow,rate,Rate\n":                       "two rate columns",
		"flow;rate\n\n192.0.2.7;2,5mbit\n":       `o.csv line 3: rate: "2,5mbit" cannot be read: a comma`,
		"flow,rate\n192.0.2.7,2,5mbit\n":         `o.csv line 2: "5mbit" stands in a column without a header`,
		"flow,rate\n192.0.2.7,\n":                `o.csv line 2: rule "r": the override changes nothing`,
		"flow,rate\n,5mbit\n":                    `o.csv line 2: rule "r": an override names no flow`,
		"flow,rate\n192.0.2,5mbit\n":             `o.csv line 2: flow "192.0.2" is not an address`,
		"t\nflow,rate\n\"192.0.2.7,5mbit\n\n":    "o.csv line 3: ",
		"flow,group\n192.0.2.7,M\xfcller\n":      "save the file as UTF-8",
		"t\n" + cleanSheet + "192.0.2.7,1mbit\n": `o.csv line 5: rule "r": flow src=192.0.2.7 is overridden twice, also at o.csv line 3`,
	} {
		_, err := parseSheet(text)
		expect.Invalid(t, err, want)
	}
}

func TestNamesMayHoldJoiners(t *testing.T) {
	const name = "نامه\u200cای 👨\u200d💻"
	p, err := parseSheet("flow,group\n192.0.2.7," + name)
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, p.Rules[0].Overrides[0].Group, name)
	wantRoundTrips(t, p)
	_, err = parseSheet("flow,group\n192.0.2.7,a\u202eb")
	expect.Invalid(t, err, "invisible characters")
}

func TestOverridesFileWithOnlyAHeaderHasNone(t *testing.T) {
	got, err := parseSheet("flow,rate\n")
	expect.Equal(t, err, nil)
	expect.Equal(t, got, mustParse(t, oneRule("per: src, rate: 1mbit")))
}

func TestAddressListAsPeopleSaveIt(t *testing.T) {
	const clean = "2001:db8::/32\n192.0.2.7\n"
	want := mustParse(t, oneRule(`block: true, match: {src: ["2001:db8::/32", 192.0.2.7]}`))
	for _, text := range []string{
		clean,
		"\ufeff2001:db8::/32\r\n\r\n  192.0.2.7",
		utf16LE(clean),
		"Blocked on 31.01.2030 at 18:00:00\nAddress\n" + clean,
		"; comment\n2001:db8::/32 ; case 17\n# 10.0.0.1\n192.0.2.7 # was 10.0.0.2\n",
		"address,reason\n\"2001:db8::/32\",\"scans, 2030\"\n,\n192.0.2.7,\n",
	} {
		got, err := parseList(text)
		expect.Equal(t, err, nil)
		expect.Equal(t, got, want)
	}
}

func TestAddressListRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "lists no address",
		"# none today\n":             "lists no address",
		"192.0.2.x\n10.0.0.1\n":      `list line 1: "192.0.2.x" is not an address`,
		"2001:db8:1\n10.0.0.1\n":     "list line 1",
		"example.com\n10.0.0.1\n":    "list line 1",
		"deny 10.0.0.2\n10.0.0.1":    "list line 1",
		"10.0.0.1\n\noffice\n":       `list line 3: "office" is not an address`,
		"10.0.0.1;10.0.0.2\n":        `"10.0.0.2" follows the address`,
		"10.0.0.0 255.0.0.0\n":       "follows the address",
		"net,length\n10.0.0.0,8\n":   `list line 2: "8" follows the address`,
		"why,address\nscan,10.0.0.1": `list line 2: "scan" stands before the address 10.0.0.1`,
		"192168100200\n10.0.0.1\n":   `list line 1: "192168100200" is not an address`,
		"192,168,100,200\n10.0.0.1":  "list line 1",
		"10.0.0.0 /8\n":              "follows the address",
	} {
		_, err := parseList(text)
		expect.Invalid(t, err, want)
	}
}
