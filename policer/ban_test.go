package policer_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

//nolint:misspell // The slips are what is tested.
var banLists = map[string]string{
	"":                                 "[]",
	"# none until 2030\n":              "[]",
	"\ufeffBad hosts\r\n192.0.2.7\r\n": "[192.0.2.7]",
	"192.0.2.7/24\t DST":               "[192.0.2.0/24 dst]",
	"::ffff:192.0.2.7":                 "[192.0.2.7]",
	"192.0.2.7 until 2030-01-31T18:00:00Z dst":            "[192.0.2.7 dst until 2030-01-31T18:00:00Z]",
	"192.0.2.7 until 2030-01-31 19:00:00+01 # ssh":        "[192.0.2.7 until 2030-01-31T18:00:00Z]",
	"192.0.2.7 until 2030-01-31T18:00:00Z#ssh":            "[192.0.2.7 until 2030-01-31T18:00:00Z]",
	"192.0.2.2 - 192.0.2.3 until 2030-01-31T18:00:00.5Z":  "[192.0.2.2/31 until 2030-01-31T18:00:00.5Z]",
	"192.0.2.7 # dst until Monday\n192.0.2.8 ; dst until": "[192.0.2.7 192.0.2.8]",
	"192.0.2.7\t#dst":                                          "[192.0.2.7]",
	`{"cidr":"192.0.2.0/24"}`:                                  "[192.0.2.0/24]",
	"192.0.2.0\t192.0.2.255\t24\t7":                            "[192.0.2.0/24]",
	"192.0.2.7\t9\n192.0.2.8 0.5 80%\n192.0.2.9\tdst1.example": "[192.0.2.7 192.0.2.8 192.0.2.9]",
	"192.0.2.7,\"dns,port scans\",2030-01-01":                  "[192.0.2.7]",
	"192.0.2.7 - seen until May\n192.0.2.8 // ssh":             "[192.0.2.7 192.0.2.8]",
	"Some org:192.0.2.1-192.0.2.2":                             "[192.0.2.1 192.0.2.2]",

	"192.0.2.4 dts":                             `line 1: unknown word "dts": did you mean "dst"?`,
	"192.0.2.5 untill 2030-01-01T00:00:00Z":     `unknown word "untill": did you mean "until"?`,
	"192.0.2.5\tuntill\t2030-01-01T00:00:00Z":   `unknown word "untill"`,
	"192.0.2.4 until 2030-01-01T00:00:00Z dest": `unknown word "dest"`,
	"192.0.2.4 --dst":                           `unknown word "--dst"`,
	"192.0.2.5 for 1h":                          `unknown word "for"`,
	"192.0.2.5 2030-01-01T00:00:00Z":            `unknown word "2030-01-01T00:00:00Z"`,
	"192.0.2.4 9 dst":                           `"dst" is out of place`,
	"192.0.2.4,scans,dst":                       `"dst" is out of place`,
	"192.0.2.1\n\n192.0.2.256":                  `list line 3: "192.0.2.256" is not an address`,
	"192.0.2.1\nexample":                        `list line 2: "example" is not an address`,
	"<html>\nNot found":                         `list line 1: "<html>" is not an address, and no line has one`,
	"host dst\n192.0.2.1":                       `list line 1: "host" is not an address`,
	"192.0.2.1 192.0.2.2":                       `list line 1: "192.0.2.2" follows the address`,
	"192.0.2.1 dst 192.0.2.2":                   `list line 1: "192.0.2.2" follows the address`,
	"192.0.2.1 until Monday":                    `list line 1: until: "Monday" is not a date`,
	"192.0.2.1 until 2030-01-31T18:00:00":       `is not a date, time and zone`,
	"192.0.2.1 until 2300-01-31T18:00:00Z":      `out of range`,
	"192.0.2.1\x00":                             "not plain text",
}

func TestReadBans(t *testing.T) {
	for list, want := range banLists {
		bans, err := policer.Parser{}.ReadBans(strings.NewReader(list), "list")
		if want[0] == '[' && (err != nil || fmt.Sprint(bans) != want) ||
			want[0] != '[' && (!errors.Is(err, policer.ErrInvalid) || !strings.Contains(err.Error(), want) || bans != nil) {
			t.Errorf("%q: got %v and %v, want %s", list, bans, err, want)
		}
	}
}

func TestAListThatEndsInsideAPrefixIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "list")
	for last, want := range map[string]string{
		"2001:db8:bad::/4":     "probably cut off: if you mean 2000::/4, write that, or end the line",
		"198.51.100.0/2":       "probably cut off: if you mean 192.0.0.0/2,",
		`"198.51.100.0/2`:      "probably cut off",
		"198.51.100.0/2\n":     "",
		"198.51.100.7/24 # x":  "",
		"198.51.100.0/24":      "",
		"2001:db8:bad::/48":    "",
		"::ffff:192.0.2.0/120": "",
		"2001:db8::7":          "",
		"192.0.2.7-192.0.2.9":  "",
	} {
		list := "192.0.2.1\n" + last
		if err := os.WriteFile(path, []byte(list), 0o600); err != nil {
			t.Fatal(err)
		}
		_, ofBans := policer.Parser{}.ReadBans(strings.NewReader(list), "list")
		_, ofMatch := policer.Parse([]byte("rules: [{name: r, block: true, match: {src: '@" + path + "'}}]"))
		for _, err := range []error{ofBans, ofMatch} {
			if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%q: got %v, want %q", last, err, want)
			}
		}
	}
}

func TestReadBansStopsAtTheLimit(t *testing.T) {
	// This range takes 254 prefixes.
	list := strings.Repeat("::1-ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe\n", 5000)
	if _, err := (policer.Parser{}).ReadBans(strings.NewReader(list), "list"); err == nil || !strings.Contains(err.Error(), "line 3938: a list holds at most 1,000,000") {
		t.Errorf("got %v", err)
	}
}

func FuzzBansReadBackAsTheyPrint(f *testing.F) {
	for list := range banLists {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		bans, _ := policer.Parser{}.ReadBans(strings.NewReader(list), "list")
		var printed strings.Builder
		for _, b := range bans {
			if err := b.Validate(); err != nil {
				t.Fatal(err)
			}
			fmt.Fprintln(&printed, b)
		}
		if again, err := (policer.Parser{}).ReadBans(strings.NewReader(printed.String()), "list"); err != nil || !reflect.DeepEqual(again, bans) {
			t.Errorf("%v came back as %v, %v", bans, again, err)
		}
	})
}
