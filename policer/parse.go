package policer

import (
	"fmt"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

// Parse reads and validates a policy written in YAML. It also reads the files that the policy
// names with @FILE and overrides-file, starting from the working directory, so give it only
// text whose author may read the program's files.
func Parse(text []byte) (*Policy, error) {
	return newReader("").parse(text)
}

// ParseFile is like [Parse] for a file. The files that it names start from its folder.
func ParseFile(path string) (*Policy, error) {
	p, _, err := Load(path)
	return p, err
}

// Load is like [ParseFile], and also returns the paths of the files that it read or tried to
// read, the policy's first. They come with an error too: they are the files to watch for a change.
func Load(path string) (p *Policy, files []string, err error) {
	rd := newReader(filepath.Dir(path))
	text, err := rd.readFile(path)
	if err == nil {
		p, err = (&document{rd, path}).policy(text)
	}
	return p, rd.files, err
}

func (rd *reader) parse(data []byte) (*Policy, error) {
	if rd.bytesRead = int64(len(data)); rd.bytesRead > maxFileBytes {
		return nil, errTooLarge
	}
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	return (&document{reader: rd}).policy(text)
}

// A document is a policy file that is being read.
type document struct {
	*reader
	path string
}

func (d *document) at(n *yaml.Node) place { return place{d.path, n.Line} }

var (
	monitorBinding  = boolean(func(p *Policy) *bool { return &p.Monitor })
	unparsedBinding = either(func(p *Policy) *bool { return &p.DropUnparsed }, "pass", "drop")
)

const examplePolicy = "rules: [{name: clients, per: src, rate: 10mbit}]"

func (d *document) policy(text string) (*Policy, error) {
	root, err := parseYAML(text)
	if err == nil && root == nil {
		err = invalidf("the policy is empty: it needs rules, like %s", examplePolicy)
	}
	if err != nil {
		return nil, place{file: d.path}.wrap(err)
	}
	entries, err := d.entries(root, "a policy, like "+examplePolicy)
	if err != nil {
		return nil, err
	}
	p := new(Policy)
	var rules *yaml.Node
	for _, e := range entries {
		switch e.name {
		case "rules":
			rules = e.value
		case "monitor":
			err = d.eachValue(e, false, func(text string) error { return blame(e.name, monitorBinding.add(p, text)) })
		case "unparsed":
			err = d.eachValue(e, false, func(text string) error { return blame(e.name, unparsedBinding.add(p, text)) })
		default:
			_, err = findKey(e.name, func(*key) bool { return false }, "rules", "monitor", "unparsed")
			err = e.at.wrap(err)
		}
		if err != nil {
			return nil, err
		}
	}
	if rules == nil || rules.Kind != yaml.SequenceNode {
		return nil, d.at(root).wrap(invalidf("the policy needs a list of rules, each starting with a dash, or like %s", examplePolicy))
	}
	if err := d.rules(p, rules); err != nil {
		return nil, err
	}
	return p, nil
}

func (d *document) rules(p *Policy, list *yaml.Node) error {
	if err := checkRuleCount(len(list.Content)); err != nil {
		return d.at(list).wrap(err)
	}
	origins := make([]origin, len(list.Content))
	for i, n := range list.Content {
		var r Rule
		origins[i] = origin{rule: d.at(n), keys: map[string]place{}}
		if err := d.rule(&r, &origins[i], n); err != nil {
			return err
		}
		p.Rules = append(p.Rules, r)
	}
	return p.validate(origins)
}

func (d *document) rule(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.entries(n, "a rule, like {name: clients, per: src, rate: 10mbit}")
	if err != nil {
		return err
	}
	var overrides []entry
	for _, e := range entries {
		switch e.name {
		case "name":
			err = d.eachValue(e, false, func(text string) (err error) {
				r.Name, err = parseName(text)
				return blame(e.name, err)
			})
		case "match":
			err = d.match(r, from, e.value)
		case keyOverrides, keyOverridesFile:
			overrides = append(overrides, e)
		default:
			err = d.ruleKey(r, from, e, func(k *key) bool { return k.ofRule() && !k.inMatch }, "name", "match", keyOverrides)
		}
		if err != nil {
			return err
		}
	}
	// Overrides come last, as the names of their flows depend on per and the prefix lengths.
	for _, e := range overrides {
		if err := r.checkTakesOverrides(e.name); err != nil {
			return r.fault(e.at, err)
		}
		if err := d.overrides(r, from, e); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) match(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.entries(n, "keys under match, like {proto: udp, dport: 53}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := d.ruleKey(r, from, e, (*key).ofMatch); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) ruleKey(r *Rule, from *origin, e entry, belongs func(*key) bool, others ...string) error {
	k, err := findKey(e.name, belongs, others...)
	if err != nil {
		return e.at.wrap(err)
	}
	from.keys[k.name] = e.at
	return d.eachValue(e, k.isList(), func(text string) error { return d.add(r, k, text) })
}

func (d *document) overrides(r *Rule, from *origin, e entry) error {
	if e.name == keyOverridesFile {
		return d.eachValue(e, true, func(name string) error { return d.addOverridesFile(r, from, name) })
	}
	if isNull(e.value) {
		return nil
	}
	for _, n := range items(e.value) {
		r.Overrides, from.overrides = append(r.Overrides, Override{}), append(from.overrides, d.at(n))
		if err := d.override(r, &r.Overrides[len(r.Overrides)-1], n); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) override(r *Rule, o *Override, n *yaml.Node) error {
	entries, err := d.entries(n, "an override, like {flow: 192.0.2.7, rate: 50mbit}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		var k *key
		if e.name == keyFlow {
			err = d.eachValue(e, true, func(text string) error { return d.addFlows(r, o, text) })
		} else if k, err = findKey(e.name, (*key).ofOverride, keyFlow); err == nil {
			err = d.eachValue(e, false, func(text string) error { return blame(k.name, k.override.add(o, text)) })
		} else {
			err = e.at.wrap(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkTakesOverrides says why flows cannot be read for the rule, if they cannot.
func (r *Rule) checkTakesOverrides(name string) error {
	if _, err := r.checkKind(); err != nil {
		return err
	}
	return needsFlows.check(name, r)
}

// blame names a key before an error in its value.
func blame(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
