package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/policer"
)

// flagRuleName is the name of the one rule that flags make.
const flagRuleName = "default"

// maxStdinBytes is just past what policer.Parse accepts, so that it is the one to refuse.
const maxStdinBytes = 512<<20 + 1

// policyFlags gives a command its policy, from a file or from the flags of one rule.
type policyFlags struct {
	cmd     *cobra.Command
	path    string
	monitor bool
	// These are nil unless --unparsed and --fragments are given.
	passUnparsed, fragmentsApart *bool
	rule                         *ruleFlags

	stdin []byte // kept, as it can be read only once
	read  []string

	// note tells the user what a file held that was not read.
	note func(string)
	// noted has the notes of the last load, which the next one does not repeat.
	noted []string
}

// notingParser returns a parser whose notes go to standard error, apart from a command's results.
func notingParser(cmd *cobra.Command) policer.Parser {
	return policer.Parser{Note: func(note string) { fmt.Fprintln(cmd.ErrOrStderr(), "note:", note) }}
}

func addPolicyFlags(cmd *cobra.Command) *policyFlags {
	f := &policyFlags{cmd: cmd, note: notingParser(cmd).Note}
	cmd.Flags().VarP((*pathFlag)(&f.path), "file", "f", "read the policy from this YAML `FILE`, or - for standard input")
	cmd.Flags().BoolVar(&f.monitor, "monitor", false, "judge and count, but pass every packet unchanged")
	cmd.Flags().Func("unparsed", "`ACTION` for packets whose headers cannot be read: drop (default), or pass them to the rules",
		eitherWord(&f.passUnparsed, "drop", "pass"))
	cmd.Flags().Func("fragments", "`HOW` a datagram's fragments are judged: together with the first (default), or apart",
		eitherWord(&f.fragmentsApart, "together", "apart"))
	f.rule = addRuleFlags(cmd)
	return f
}

// eitherWord returns the setter of a flag that is one of two words.
func eitherWord(target **bool, no, yes string) func(string) error {
	return func(text string) error {
		value, known := map[string]bool{no: false, yes: true}[strings.ToLower(text)]
		if !known {
			return fmt.Errorf("give %s or %s", no, yes)
		}
		*target = &value
		return nil
	}
}

// A pathFlag refuses a second file, which would silently replace the first.
type pathFlag string

func (f *pathFlag) Set(text string) error {
	if *f != "" {
		return errors.New("a policy is one file, so put all rules in one")
	}
	*f = pathFlag(text)
	return nil
}

func (f *pathFlag) String() string { return string(*f) }
func (*pathFlag) Type() string     { return "string" }

// fromFile reports whether the policy comes from -f, and not from rule flags.
func (f *policyFlags) fromFile() bool { return f.cmd.Flags().Changed("file") }

// files returns the paths that the last load read or tried to read.
func (f *policyFlags) files() []string { return f.read }

// load returns the valid policy. Each call reads its files again.
func (f *policyFlags) load() (*policer.Policy, error) {
	values, err := f.rule.values()
	if err != nil {
		return nil, err
	}
	known := f.noted
	f.noted = nil
	parser := policer.Parser{Note: func(note string) {
		if !slices.Contains(known, note) && !slices.Contains(f.noted, note) {
			f.note(note)
		}
		f.noted = append(f.noted, note)
	}}
	var p *policer.Policy
	switch {
	case f.fromFile() && len(values) > 0:
		return nil, usageErrorf("-f cannot be combined with %s: put the keys in the file, or use flags alone", flagNames(values))
	case f.fromFile():
		p, err = f.loadFile(parser)
	case len(values) > 0:
		p, err = f.loadRule(parser, values)
	default:
		return nil, usageErrorf("there is no policy: give -f POLICY.yaml, or a rule such as --per src --rate 10mbit")
	}
	if err != nil {
		return nil, err
	}
	if f.cmd.Flags().Changed("monitor") {
		p.Monitor = f.monitor
	}
	if f.fragmentsApart != nil {
		p.FragmentsApart = *f.fragmentsApart
	}
	if f.passUnparsed != nil {
		p.PassUnparsed = *f.passUnparsed
	}
	return p, nil
}

func (f *policyFlags) loadFile(parser policer.Parser) (p *policer.Policy, err error) {
	switch f.path {
	case "":
		return nil, usageErrorf("-f is empty: name a policy file, or - for standard input")
	case "-":
		if f.stdin == nil {
			if f.stdin, err = io.ReadAll(io.LimitReader(f.cmd.InOrStdin(), maxStdinBytes)); err != nil {
				return nil, fmt.Errorf("read the policy from standard input: %w", err)
			}
		}
		return parser.Parse(f.stdin)
	}
	p, f.read, err = parser.Load(f.path)
	return p, err
}

func (f *policyFlags) loadRule(parser policer.Parser, values map[string]string) (*policer.Policy, error) {
	f.read = nil
	for item := range strings.SplitSeq(values["src"]+","+values["dst"]+","+values["not-src"]+","+values["not-dst"], ",") {
		if path, ok := strings.CutPrefix(strings.TrimSpace(item), "@"); ok {
			f.read = append(f.read, strings.TrimSpace(path))
		}
	}
	if path, ok := values["overrides-file"]; ok {
		var export struct{ Path string }
		if yaml.Unmarshal([]byte(path), &export) == nil && export.Path != "" {
			path = export.Path
		}
		f.read = append(f.read, path)
	}
	rule := policer.Rule{Name: flagRuleName}
	if err := parser.Change(&rule, values); err != nil {
		return nil, err
	}
	return &policer.Policy{Rules: []policer.Rule{rule}}, nil
}
