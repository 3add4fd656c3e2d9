package policer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

func TestPolicyRefusals(t *testing.T) {
	const head = "rules:\n  - name: r\n    per: src\n    rate: 1pps\n"
	for text, want := range map[string]string{
		"":                                       "the policy is empty",
		"# nothing\n---\n":                       "the policy is empty",
		"rules:\n":                               "needs a list of rules",
		"monitor: true\n":                        "needs a list of rules",
		"- name: r\n":                            "line 1: expected a policy",
		"\nrule: []\n":                           `line 2: unknown key "rule": did you mean "rules"?`,
		"rate: 1pps\n":                           `key "rate" belongs to a rule`,
		"rules: []\nunparsed: reject\n":          `line 2: unparsed: unknown value "reject"`,
		"rules: []\n---\nrules: []\n":            "line 2 starts a second YAML document",
		"rules:\n\t- name: r\n":                  "not tabs",
		"rules:\u00a0\n  - name: r\n":            "no-break spaces",
		"rules: [{block: true}]":                 "rule 1 has no name",
		"```yaml\nrules: []\n```\n":              "Markdown",
		"rules: [{match: {src: *}}]":             "is no wildcard",
		"rules: [{name: \"r}]":                   "a quote is never closed",
		"rules: [{name: r}\n":                    "each [ and { is closed",
		"rules: [dns]":                           "expected a rule",
		"r\x00u\x00l\x00":                        "not plain text",
		head + "    brust: 5\n":                  `line 5: unknown key "brust": did you mean "burst"?`,
		head + "    max_flows: 5\n":              `did you mean "max-flows"?`,
		head + "    colour: red\n":               `unknown key "colour": give one of name, match,`,
		head + "    dport: 53\n":                 `line 5: key "dport" belongs under a rule's match`,
		head + "    group: a\n":                  `key "group" belongs to an override`,
		head + "    match: {port: 53}\n":         `line 5: unknown key "port"`,
		head + "    match: {dport: 53,80}\n":     "put quotes around the whole value",
		head + "    match: {src: @list}\n":       "put quotes around a value that starts with @",
		head + "    match:\n      src:\n":        "line 6: src has no value",
		head + "    match: {src: []}\n":          "src has an empty list",
		head + "    match: {src: !10.0.0.1 }\n":  "use not",
		head + "    match:\n":                    "expected keys under match",
		head + "    Rate: 2pps\n":                `line 5: key "rate" is given twice`,
		head + "    burst:5\n":                   "a space after the colon",
		head + "    match: {src: [::1]}\n":       "quotes around an IPv6 address",
		head + "    action: {dscp: ef}\n":        "like drop, dscp=cs1",
		head + "    monitor: true\n":             `line 5: key "monitor" belongs to the whole policy`,
		head + "    burst: [1, 2]\n":             "one value, not a list",
		head + "    action: ecn\n    slots: 4\n": `line 6: rule "r": slots needs algorithm sliding-window`,
		head + "  - {name: r, block: true}\n":    `line 5: two rules are named "r"`,
		head + "    match:\n      src:\n        - 10.0.0.1\n        - 10.0.0\n":                              `line 8: src: "10.0.0" is not an address`,
		head + "    overrides:\n      - {flow: 10.0.0.1, rate: 2pps}\n      - {flow: 10.0.0.1, block: true}": `line 7: rule "r": flow src=10.0.0.1 is overridden twice, also at line 6`,
	} {
		_, err := parseWith(text, nil)
		expect.Invalid(t, err, want)
	}
}

func TestRuleRefusals(t *testing.T) {
	const packets, bytes = "per: src, rate: 10pps, ", "per: src, rate: 1mbit, "
	for keys, want := range map[string]string{
		"match: {proto: udp}":                                                           "give it a rate, exempt or block",
		"rate: 1pps":                                                                    "a rate needs per",
		"rate: 1pps, per: [all, src]":                                                   "all stands alone",
		"rate: 1pps, per: source":                                                       "give one of src, dst",
		"exempt: true, block: true":                                                     "contradict",
		"exempt: true, rate: 1pps":                                                      "rate makes no sense for an exempt rule",
		"block: true, action: drop":                                                     "action makes no sense for a block rule",
		"block: maybe":                                                                  "neither true nor false",
		"block: true, match: {proto: icmp, dport: 53}":                                  "only tcp, udp and sctp have ports",
		"block: true, match: {proto: udp, syn: true}":                                   "only tcp has syn",
		"block: true, match: {dport: 20-10}":                                            "rising range",
		"block: true, match: {dport: '53,'}":                                            "empty item",
		"block: true, match: {vlan: 4096}":                                              "0 to 4095",
		"block: true, match: {proto: upd}":                                              `"udp"`,
		"block: true, match: {has-dscp: 64}":                                            "0 to 63",
		"block: true, overrides: [{flow: 10.0.0.1}]":                                    "overrides makes no sense for a block rule",
		"per: all, rate: 1pps, max-flows: 5":                                            "max-flows needs a per other than all",
		"per: all, rate: 1pps, overrides-file: x":                                       "overrides-file needs a per other than all",
		"per: dport, rate: 1pps, prefix6: 64":                                           "prefix6 needs src or dst",
		"per: src, rate: 1/us, algorithm: fixed-window":                                 "1ms to 31days",
		"per: src, rate: 1/day, burst: 3651":                                            "10 years",
		"per: src, rate: 1tbit, burst: 107days":                                         "2^60",
		packets + "prefix4: 0":                                                          "1 to 32",
		packets + "prefix6: 129":                                                        "1 to 128",
		packets + "max-flows: 16777217":                                                 "1 to 16777216",
		packets + "burst: 64kB":                                                         "counts packets",
		packets + "burst: 99ms":                                                         "less than one packet",
		packets + "overhead: 0":                                                         "overhead needs a rate in bits or bytes",
		packets + "window: 1s":                                                          "window needs algorithm",
		packets + "max-delay: 1s":                                                       "max-delay needs",
		packets + "action: delay, max-delay: 61min":                                     "1ns to 1h",
		packets + "action: delay, max-delay: 0s":                                        "above zero",
		packets + "action: delay, max-delay: 100":                                       "not a time",
		packets + "algorithm: leaky":                                                    `did you mean "leaky-bucket"?`,
		packets + "algorithm: leaky-bucket, start: full":                                "start needs algorithm token-bucket",
		packets + "algorithm: fixed-window, burst: 5":                                   "burst needs algorithm",
		packets + "algorithm: fixed-window, action: delay":                              "a window cannot space packets",
		packets + "algorithm: fixed-window, window: 99ms":                               "less than one packet in a window of 99ms",
		packets + "algorithm: fixed-window, window: 32d":                                "1ms to 31days",
		packets + "algorithm: sliding-window, slots: 17":                                "2 to 16",
		packets + "action: dscp":                                                        "needs a code point",
		packets + "action: mark":                                                        "needs a value",
		packets + "action: mark=0x11/0x10":                                              "outside its mask",
		packets + "action: mark=1/0":                                                    "from 1 to",
		packets + "action: drop=1":                                                      "takes no value",
		bytes + "burst: 9000":                                                           "9000B",
		bytes + "overhead: 1025":                                                        "0 to 1024",
		packets + "overrides: [{rate: 1pps}]":                                           "names no flow",
		packets + "overrides: [{flow: 10.0.0.1}]":                                       "changes nothing",
		packets + "overrides: [{flow: group=a, block: true}]":                           "add covers: true",
		packets + "overrides: [{flow: 10.0.0.1, rate: 1mbit}]":                          "same unit",
		packets + "overrides: [{flow: 10.0.0.1, exempt: true, rate: 1pps}]":             "has no rate",
		packets + "overrides: [{flow: 10.0.0.1, block: true, exempt: true}]":            "contradict",
		packets + "overrides: [{flow: 10.0.0.1, per: dst}]":                             "belongs to a rule",
		packets + "burst: 1s, overrides: [{flow: 10.0.0.1, rate: 1/min}]":               "less than one packet",
		packets + "algorithm: fixed-window, overrides: [{flow: 10.0.0.1, burst: 5}]":    "burst needs algorithm",
		packets + "prefix4: 24, overrides: [{flow: [10.0.0.1, 10.0.0.2], block: true}]": "src=10.0.0.0/24 is overridden twice",
		packets + "overrides: [{flow: 10.0.0.1, group: a, rate: 5pps}, {flow: 10.0.0.2, group: a}]":      "has rate 10pps here and 5pps at line 1",
		packets + "overrides: [{flow: 10.0.0.1, group: a, burst: 6}, {flow: 10.0.0.2, group: a}]":        "has burst 5 here and 6",
		"per: [src, dport], rate: 1pps, overrides: [{flow: src=10.0.0.1,dport=53, block: true}]":         "put quotes around",
		packets + "overrides: [{flow: '10.0.0.1 10.0.0.1', block: true, until: '2030-01-01T00:00:00Z'}]": "overridden twice",
	} {
		_, err := parseWith(oneRule(keys), nil)
		expect.Invalid(t, err, "line 1", want)
	}
}

func TestSpellingsOfOnePolicy(t *testing.T) {
	const clean = `rules:
  - {name: a, match: {proto: udp, dport: [53, 80-90], src: [10.0.0.0/8, "::1"]}, per: [src, dport], rate: 1pps}
  - {name: b, match: {src: [10.0.0.0/8, "::1"]}, per: [src, dport], rate: 2pps}
`
	want := mustParse(t, clean)
	for name, text := range map[string]string{
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":       utf16LE(clean),
		"markers":      "---\n" + clean + "---\n",
		"typed loosely": `RULES:
- Rate: 1 PPS
  Name: a
  Exempt: no
  Per: DPORT src
  Match:
    Proto: 17
    Dport: 53, 80 - 90
    Src: 10.1.2.3/8, ::1
- {name: b, match: {src: "10.0.0.0/8,::1"}, per: "src,dport", rate: 2/s, action: Drop, start: FULL, overrides: }`,
		"anchors": `rules:
  - &a {name: a, match: {proto: udp, dport: [53, 80-90], src: &nets [10.0.0.0/8, "::1"]}, per: [src, dport], rate: 1pps}
  - {<<: *a, name: b, match: {src: [*nets]}, rate: 2pps}`,
	} {
		t.Run(name, func(t *testing.T) { expect.Equal(t, mustParse(t, text), want) })
	}
}

func TestFilesStartFromThePolicysFolderAndAreReported(t *testing.T) {
	folder := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(folder, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	list := write("list.txt", "192.0.2.7\n")
	path := write("p.yaml", oneRule(fmt.Sprintf(`match: {src: "@list.txt", dst: '@%s'}, per: src, rate: 1pps, overrides-file: plans.csv`, list)))
	want := []string{path, list, filepath.Join(folder, "plans.csv")}

	_, read, err := Load(path)
	expect.Invalid(t, err, "p.yaml line 1", "plans.csv")
	expect.Equal(t, errors.Is(err, fs.ErrNotExist), true)
	expect.Equal(t, read, want)

	write("plans.csv", "flow,rate\n192.0.2.7,5pps\n")
	p, read, err := Load(path)
	expect.Equal(t, err, nil)
	expect.Equal(t, read, want)
	expect.Equal(t, p.Rules[0], mustRule(t, "match: {src: 192.0.2.7, dst: 192.0.2.7}, per: src, rate: 1pps, overrides: [{flow: 192.0.2.7, rate: 5pps}]"))

	_, err = ParseFile(folder)
	expect.Invalid(t, err, "cannot read")
}

func TestOnlyANearKeyIsSuggested(t *testing.T) {
	_, err := parseWith(oneRule("block: true, match: {colour: 64}"), nil)
	expect.Invalid(t, err, `unknown key "colour": give one of not, src, dst`)
	if strings.Contains(err.Error(), `"dst"`) {
		t.Errorf("%q suggests dst", err)
	}
}
