package policer

import (
	"bytes"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
)

// Parse reads and validates a policy written in YAML. It also reads the files that the policy
// names with @FILE and overrides-file, starting from the working directory, so give it only
// text whose author may read the program's files. A [Parser] also tells what it skips in them.
func Parse(text []byte) (*Policy, error) { return Parser{}.Parse(text) }

// ParseFile is like [Parse] for a file. The files that it names start from its folder.
func ParseFile(path string) (*Policy, error) {
	p, _, err := Load(path)
	return p, err
}

// Load is like [ParseFile], and also returns the paths of the files that it read or tried to
// read, the policy's first. They come with an error too: they are the files to watch for a change.
func Load(path string) (p *Policy, files []string, err error) { return Parser{}.Load(path) }

// A Parser reads policies and keys as [Parse], [Load] and [Rule.Change] do, and tells its caller
// what the user should know of the files that it reads.
type Parser struct {
	// Note, unless nil, gets a line of text for each list or CSV file of which more than blank
	// lines and comments was skipped, and for a pipe that keeps the Parser waiting. It is called
	// on the caller's goroutine.
	Note func(note string)
	// Rows, unless nil, is told how many rows each list or CSV file gave, so that a caller who reads
	// them again can notice one that was cut off. A file with min-rows has its own test, and is left out.
	Rows func(path string, rows int)
}

// Parse is [Parse] with notes.
func (p Parser) Parse(text []byte) (*Policy, error) { return p.newReader("").parse(text) }

// Load is [Load] with notes.
func (p Parser) Load(path string) (policy *Policy, files []string, err error) {
	rd := p.newReader(filepath.Dir(path))
	text, err := rd.readFile(path)
	if err == nil {
		policy, err = (&document{rd, path}).policy(text)
	}
	return policy, rd.files, err
}

func (rd *reader) parse(data []byte) (*Policy, error) {
	text, err := rd.decode(bytes.NewReader(data), int64(len(data)))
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

func (d *document) at(n *yaml.Node) input.Place { return input.Place{File: d.path, Line: n.Line} }

const examplePolicy = "rules: [{name: clients, per: src, rate: 10mbit}]"

func (d *document) policy(text string) (*Policy, error) {
	root, err := parseYAML(text)
	if err == nil && root == nil {
		err = input.Errorf("the policy is empty: it needs rules, like %s", examplePolicy)
	}
	if err != nil {
		return nil, input.Place{File: d.path}.Wrap(err)
	}
	entries, err := d.entries(root, "a policy, like "+examplePolicy)
	if err != nil {
		return nil, err
	}
	p := new(Policy)
	var rules *yaml.Node
	for _, e := range entries {
		if e.name == "rules" {
			rules = e.value
			continue
		}
		k, err := findPolicyKey(e.name, "rules")
		if err != nil {
			return nil, e.at.Wrap(err)
		}
		if err := d.eachValue(e, k.IsList(), func(text string) error { return d.addToPolicy(p, k, text) }); err != nil {
			return nil, err
		}
	}
	if rules == nil || rules.Kind != yaml.SequenceNode {
		return nil, d.at(root).Wrap(input.Errorf("the policy needs a list of rules, each starting with a dash, or like %s", examplePolicy))
	}
	if err := d.rules(p, rules); err != nil {
		return nil, err
	}
	return p, nil
}

func (d *document) rules(p *Policy, list *yaml.Node) error {
	if err := checkRuleCount(len(list.Content)); err != nil {
		return d.at(list).Wrap(err)
	}
	origins := make([]origin, len(list.Content))
	for i, n := range list.Content {
		var r Rule
		origins[i] = origin{rule: d.at(n), keys: map[string]input.Place{}}
		if err := d.rule(&r, &origins[i], n); err != nil {
			return err
		}
		p.Rules = append(p.Rules, r)
	}
	return p.validate(origins)
}
