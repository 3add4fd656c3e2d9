package compile

import (
	"errors"
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

func TestCheckMTU(t *testing.T) {
	for keys, want := range map[string]string{
		"rate: 1pps, burst: 1":                                               "",
		"rate: 1mbit, burst: 1500B":                                          "",
		"rate: 1mbit, burst: 1499B":                                          "raise burst to at least 1500B",
		"rate: 1mbit, burst: 1500B, overhead: 38":                            "raise burst to at least 1538B",
		"rate: 8kbit, algorithm: fixed-window":                               "lengthen the window",
		"rate: 1mbit, overrides: [{flow: 10.0.0.1, block: true}]":            "",
		"rate: 1mbit, burst: 1s, overrides: [{flow: 10.0.0.1, rate: 8kbit}]": `override of src=10.0.0.1 in rule "r" allows 1,000 bytes`,
	} {
		p, err := policer.Parse([]byte("rules: [{name: r, per: src, " + keys + "}]"))
		if err != nil {
			t.Fatal(err)
		}
		err = CheckMTU(p, 1500)
		if (want == "") != (err == nil) || err != nil && (!errors.Is(err, policer.ErrInvalid) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
