//go:build linux

package datapath

import (
	"testing"

	"github.com/weir/weir/internal/core/compile"
)

// plain_rule ignores whatever it takes for granted, so each near miss must go to another program.
func TestOnlyPlainPoliciesGetThePlainProgram(t *testing.T) {
	for rule, want := range map[string]string{
		"per: src, rate: 10mbit": "plain_rule",
		"per: dst, rate: 1/s, prefix4: 24, algorithm: leaky-bucket, overrides: [{flow: 10.0.0.0/8, block: true}]": "plain_rule",
		"per: src, rate: 1/s, match: {fragment: false}":                                                           "plain_rule",

		"block: true":                                  "one_rule",
		"per: all, rate: 1/s":                          "one_rule",
		"per: dport, rate: 1/s":                        "one_rule",
		"per: [src, vlan], rate: 1/s":                  "one_rule",
		"per: src, rate: 1/s, start: empty":            "one_rule",
		"per: src, rate: 1/s, action: count":           "one_rule",
		"per: src, rate: 1/s, algorithm: fixed-window": "one_rule",
		"per: src, rate: 1/s, match: {syn: true}":      "one_rule",
		"per: src, rate: 1/s, match: {syn: false}":     "one_rule",
		"per: src, rate: 1/s, match: {fragment: true}": "one_rule",
		"per: src, rate: 1/s, match: {dport: 0-65535}": "one_rule",
		"per: src, rate: 1/s, match: {src: 0.0.0.0/0}": "one_rule",
	} {
		compiled, err := compile.Start(compile.Seed{}).Next(policyOf(t, rule), kernelClock())
		if err != nil {
			t.Fatal(err)
		}
		if got := programFor(compiled); got != want {
			t.Errorf("{%s} runs as %s, want %s", rule, got, want)
		}
	}
}
