package addrlist_test

import (
	"os"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
	"github.com/weir/weir/policer"
)

// parse reads a policy that names a file with the text.
func parse(t *testing.T, text string) (p *policer.Policy, notes []string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	expect.Equal(t, os.WriteFile("list", []byte(text), 0o600), nil)
	parser := policer.Parser{Note: func(note string) { notes = append(notes, note) }}
	p, err = parser.Parse([]byte(`rules: [{name: r, block: true, match: {src: "@list"}}]`))
	return p, notes, err
}

func TestListsLoadAsPublished(t *testing.T) {
	const ten20 = "192.0.2.10/31,192.0.2.12/30,192.0.2.16/30,192.0.2.20"
	for name, c := range map[string]struct{ text, want, note string }{
		"range":         {"192.0.2.10-192.0.2.20\n", ten20, ""},
		"spaced range":  {"192.0.2.10 - 192.0.2.20 # lab\n", ten20, ""},
		"en dash":       {"\"192.0.2.10–192.0.2.20\"\n", ten20, ""},
		"IPv6 range":    {"2001:db8:: - 2001:db8::2\n", "2001:db8::/127,2001:db8::2", ""},
		"mapped range":  {"::ffff:192.0.2.10-::ffff:192.0.2.20\n", ten20, ""},
		"dashed remark": {"192.0.2.7 - bad.example\n", "192.0.2.7", `"- bad.example"`},
		"netmask":       {"192.0.2.0/255.255.255.254\n198.51.100.7/255.255.255.255\n", "192.0.2.0/31,198.51.100.7", ""},
		"PeerGuardian": {
			"Some org:192.0.2.1-192.0.2.2\n# off:10.0.0.1-10.0.0.2\nLab #2, Inc: east:198.51.100.0 - 198.51.100.255 # new\n",
			"192.0.2.1,192.0.2.2,198.51.100.0/24", "",
		},
		"range in a comment": {"192.0.2.7 # net:192.0.2.0-192.0.2.255\n192.0.2.8 ; was 192.0.2.9\n", "192.0.2.7,192.0.2.8", ""},
		"counts and dates": {
			"192.0.2.7 - 3 attempts\n192.0.2.8 - 12.03.2030\n198.51.100.0/24 - 20 hosts\n192.0.2.9 // ssh\n",
			"192.0.2.7,192.0.2.8,198.51.100.0/24,192.0.2.9", "on 4 lines",
		},
		"Spamhaus text": {"; A list\n; Expires: soon\n203.0.113.0/25 ; SBL1\n", "203.0.113.0/25", ""},
		"Spamhaus JSON": {
			`{"cidr":"203.0.113.0/25","id":"#x"}` + "\n" + `{"type":"metadata","records":1}`,
			"203.0.113.0/25", "on 1 line, first on line 2",
		},
		"FireHOL": {"#\n# Entries : 2 subnets\n#\n0.0.0.0/8\n192.0.2.7\n", "0.0.0.0/8,192.0.2.7", ""},
		"DShield": {
			"# (1) start\nStart\tEnd\tNetblock\tAttacks\n203.0.113.0\t203.0.113.255\t24\n198.051.100.000\t198.051.100.255\t24\t80\t-\t-\t-\n",
			"203.0.113.0/24,198.51.100.0/24", `list: skipped text that is not an address on 2 lines, first on line 2: "Start\tEnd`,
		},
		"ipsum":        {"# IP\tlists\n192.0.2.7\t9\n192.0.2.0\t2\n", "192.0.2.7,192.0.2.0", `on 2 lines, first on line 2: "9"`},
		"bogons":       {"# last updated 1\n::/8\n::ffff:0:0/96\n::ffff:0:0/95\n::ffff:0:0-::ffff:ffff:ffff\n", "::/8,::ffff:0.0.0.0/96,::fffe:0:0/95,::ffff:0.0.0.0/96", ""},
		"mapped":       {"::ffff:192.0.2.1\n::ffff:c633:6400/120\n", "192.0.2.1,198.51.100.0/24", ""},
		"columns":      {"192.0.2.7;scans\n192.0.2.8|spam\n192.0.2.9,,\n", "192.0.2.7,192.0.2.8,192.0.2.9", `on 2 lines, first on line 1: "scans"`},
		"title":        {"Blocked\n\n192.0.2.7\n", "192.0.2.7", `on 1 line, first on line 1: "Blocked"`},
		"escape title": {"\x1b[2J\n192.0.2.7\n", "192.0.2.7", `"\x1b[2J"`},
	} {
		t.Run(name, func(t *testing.T) {
			p, notes, err := parse(t, c.text)
			if err != nil {
				t.Fatal(err)
			}
			expect.Equal(t, p.Rules[0].Get("src"), c.want)
			expect.Note(t, notes, c.note)
		})
	}
}

func TestListLinesThatCouldBeMisreadAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.10 - 20":                 `"192.0.2.10 - 20"`,
		"192.0.2.10 to 20":                `"192.0.2.10 to 20"`,
		"192.0.2.10 - 2.20 lab":           `"192.0.2.10 - 2.20 lab"`,
		"192.0.2.0/0.0.0.255":             "has no netmask",
		"192.0.2.7/0.0.0.0":               "has no netmask",
		"192.0.2.0/255.0.255.0":           "has no netmask",
		"Some org:192.0.2.2-192.0.2.1":    "is not a range",
		"192.0.2.7,192.0.2.10-192.0.2.20": "follows the address",
		"192.0.2.10-20":                   `"192.0.2.10-20" is not a range`,
		"192.0.2.20-192.0.2.10":           "is not a range",
		"192.0.2.1-2001:db8::1":           "is not a range",
		"::1-::ffff:192.0.2.1":            "is not a range",
		"192[.]0[.]2[.]1 seen\n192.0.2.7": `line 1: "192[.]0[.]2[.]1" is not an address`,
		"192.0.2.0\t192.0.2.255":          "follows the address",
		"192.0.2.0\t192.0.2.255\t25":      "follows the address",
		"192.0.2.0\t24":                   "follows the address",
		"192.000.002.007":                 "is not an address",
		"192.0.2.7\n#N/A":                 `line 2: "#N/A" is a spreadsheet's error value`,
		`{"ip":"192.0.2.7"}`:              "one object a line",
		`{"cidr":"192.0.2.0/24"`:          "one object a line",
		`{"type":"metadata"}`:             "lists no address",
	} {
		_, _, err := parse(t, text)
		expect.Invalid(t, err, want)
	}
}
