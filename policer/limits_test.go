package policer

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/expect"
	"github.com/weir/weir/internal/input/textfile"
)

func TestRuleLimit(t *testing.T) {
	text := "rules:\n"
	for i := range 256 {
		text += fmt.Sprintf("  - {name: r%d, block: true}\n", i)
	}
	p := mustParse(t, text)
	_, err := parseWith(text+"  - {name: last, block: true}\n", nil)
	expect.Invalid(t, err, "at most 256 rules")
	p.Rules = append(p.Rules, Rule{Name: "last", Block: true})
	expect.Invalid(t, p.Validate(), "at most 256 rules")
}

func TestPrefixLimit(t *testing.T) {
	half := slices.Repeat([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, 500_000)
	p := &Policy{Rules: []Rule{{Name: "a", Block: true, Match: Match{Src: half}}, {Name: "b", Block: true, Match: Match{Dst: half}}}}
	expect.Equal(t, p.Validate(), nil)
	p.Rules[1].Match.Src = half[:1]
	expect.Invalid(t, p.Validate(), "1,000,000 prefixes")

	// The bad line is never reached.
	_, err := parseList(strings.Repeat("::1\n", 1_000_001) + "bad\n")
	expect.Invalid(t, err, "line 1000001", "1,000,000 prefixes")
}

func TestOverrideLimit(t *testing.T) {
	r := mustRule(t, "per: src, rate: 1pps")
	r.Overrides = []Override{{Flows: make([]Flow, 1_000_001), Block: true}}
	expect.Invalid(t, (&Policy{Rules: []Rule{r}}).Validate(), "1,000,000 overridden flows")

	_, err := parseSheet("flow,block\n" + strings.Repeat("::1 ", 1_000_001) + ",true\n")
	expect.Invalid(t, err, "line 2", "1,000,000 overridden flows")
}

func TestShapeLimit(t *testing.T) {
	r := mustRule(t, "per: [src, dst], rate: 1pps")
	for i := range 257 {
		expect.Equal(t, (&Policy{Rules: []Rule{r}}).Validate(), nil)
		f, err := r.ParseFlow(fmt.Sprintf("src=::/%d,dst=::/%d", i/16, i%16))
		expect.Equal(t, err, nil)
		r.Overrides = append(r.Overrides, Override{Flows: []Flow{f}, Block: true})
	}
	expect.Invalid(t, (&Policy{Rules: []Rule{r}}).Validate(), "at most 256 combinations")
}

func TestFileSizeLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sparse.yaml")
	expect.Equal(t, os.WriteFile(path, nil, 0o600), nil)
	expect.Equal(t, os.Truncate(path, textfile.MaxBytes+1), nil)
	_, err := ParseFile(path)
	expect.Invalid(t, err, "at most 512 MiB")
}

func TestAliasesCannotLoopOrMultiply(t *testing.T) {
	bomb := "rules:\n- name: r\n  block: true\n  match:\n    dport:\n    - &n0 [1, 2]\n"
	for i := range 80 {
		bomb += fmt.Sprintf("    - &n%d [*n%d, *n%[2]d]\n", i+1, i)
	}
	for _, text := range []string{bomb, "rules: &loop [*loop]", "rules: [&loop {<<: *loop}]"} {
		_, err := parseWith(text, nil)
		expect.Invalid(t, err, "the alias on line")
	}
	_, err := parseWith(strings.Repeat("[", 100_000), nil)
	expect.Invalid(t, err, "nested too deeply")
}

func TestValidateGuardsPoliciesBuiltInGo(t *testing.T) {
	unmasked := netip.MustParsePrefix("10.0.0.1/8")
	for want, spoil := range map[string]func(*Rule){
		"has no name":                          func(r *Rule) { r.Name = "" },
		"invisible characters":                 func(r *Rule) { r.Name = "a\x1b[2J" },
		"too long":                             func(r *Rule) { r.Name = strings.Repeat("a", 129) },
		"unknown algorithm":                    func(r *Rule) { r.Algorithm = 9 },
		"all stands alone":                     func(r *Rule) { r.Per = PerAll | PerSrc },
		"prefix4 -1 is out":                    func(r *Rule) { r.Prefix4 = -1 },
		"max-flows -1 is out":                  func(r *Rule) { r.MaxFlows = -1 },
		"max-delay -1s is out":                 func(r *Rule) { r.Action.Kind, r.MaxDelay = ActionDelay, -time.Second },
		"window -1s is out":                    func(r *Rule) { r.Algorithm, r.Window = FixedWindow, -time.Second },
		"slots 1 is out":                       func(r *Rule) { r.Algorithm, r.Slots = SlidingWindow, 1 },
		"set only one":                         func(r *Rule) { r.Burst = Burst{Packets: 1, Time: time.Second} },
		"a Time above zero":                    func(r *Rule) { r.Burst.Time = -1 },
		"action 9 is none":                     func(r *Rule) { r.Action.Kind = 9 },
		"dscp=64 is out":                       func(r *Rule) { r.Action = Action{Kind: ActionDSCP, DSCP: 64} },
		"set its Kind":                         func(r *Rule) { r.Action.Mark = 7 },
		"src 10.0.0.1/8 is not":                func(r *Rule) { r.Match.Src = []netip.Prefix{unmasked} },
		"dst invalid Prefix":                   func(r *Rule) { r.Match.Dst = make([]netip.Prefix, 1) },
		"dport 53-0 is not":                    func(r *Rule) { r.Match.DstPort = []Range{{First: 53}} },
		"has-dscp 64":                          func(r *Rule) { r.Match.DSCP = []uint8{64} },
		"at most 65536 values":                 func(r *Rule) { r.Match.Proto = make([]uint8, 65_537) },
		"overrides needs a per":                func(r *Rule) { r.Per = PerAll },
		"is per dst":                           func(r *Rule) { r.Per = PerDst },
		"is per src":                           func(r *Rule) { r.Overrides[0].Flows[0].DstPort = 53 },
		"a flow's src":                         func(r *Rule) { r.Overrides[0].Flows[0].Src = unmasked },
		"prefix4 makes /24: name 192.0.2.0/24": func(r *Rule) { r.Prefix4 = 24 },
		"1970 to 2200":                         func(r *Rule) { r.Overrides[0].Until = time.Unix(0, 0) },
		"spaces at an end":                     func(r *Rule) { r.Overrides[0].Block, r.Overrides[0].Group = false, "a " },
		"names no flow":                        func(r *Rule) { r.Overrides[0].Flows = nil },
	} {
		p := mustParse(t, oneRule("per: src, rate: 10pps, overrides: [{flow: 192.0.2.7, block: true}]"))
		spoil(&p.Rules[0])
		expect.Invalid(t, p.Validate(), want)
		_, err := p.MarshalBinary()
		expect.Invalid(t, err, want)
		_, err = p.MarshalText()
		expect.Invalid(t, err, want)
	}
	expect.Invalid(t, (*Policy)(nil).Validate(), "no policy")
}
