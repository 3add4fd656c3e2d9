package policer

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxSeparators bounds the nodes of a YAML tree before it is built. The largest
	// policy that MarshalText writes has 13 for each override and 1 for each prefix.
	maxSeparators = 16_000_000
	// maxAliasBytes bounds what aliases add to a policy, at nodeBytes a node plus its text.
	maxAliasBytes, nodeBytes = 64 << 20, 16
)

// parseYAML returns the tree of a text's one document, or nil if there is none.
func parseYAML(text string) (*yaml.Node, error) {
	separators := 0
	for _, separator := range []string{"\n", ",", "[", "{", "- ", "? "} {
		separators += strings.Count(text, separator)
	}
	if separators > maxSeparators {
		return nil, invalidf("it has over 16 million lines and values, more than any policy can hold")
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, invalidf("line %d starts a second YAML document: put all rules in one list", document.Line)
		default:
			root = document.Content[0]
			if _, err := (&aliasCheck{sizes: map[*yaml.Node]int{}}).size(root); err != nil {
				return nil, err
			}
		}
	}
}

func syntaxError(err error) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	advice := "check the indentation, brackets and quotes near there"
	if strings.Contains(cause, "cannot start any token") || strings.Contains(cause, "tab character") {
		advice = `indent with spaces, not tabs, and put quotes around "@FILE"`
	}
	return invalidf("not valid YAML: %.200s: %s", cause, advice)
}

// An aliasCheck refuses aliases that loop or multiply, without expanding them.
type aliasCheck struct {
	sizes      map[*yaml.Node]int // of each finished node that has an anchor
	addedBytes int
}

func (c *aliasCheck) size(n *yaml.Node) (int, error) {
	if n.Kind == yaml.AliasNode {
		size, finished := c.sizes[n.Alias]
		if c.addedBytes += size; !finished || c.addedBytes > maxAliasBytes {
			return 0, invalidf("the alias on line %d holds itself, or aliases add over %d MiB to the policy: use fewer", n.Line, maxAliasBytes>>20)
		}
		return size, nil
	}
	total := nodeBytes + len(n.Value)
	for _, child := range n.Content {
		size, err := c.size(child)
		if err != nil {
			return 0, err
		}
		total += size
	}
	if n.Anchor != "" {
		c.sizes[n] = total
	}
	return total, nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// items returns the items of a list, and anything else as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// An entry is a key of a YAML mapping, in lower case, with its value.
type entry struct {
	name  string
	at    place
	value *yaml.Node
}

// maxEntries is more keys than any mapping of a policy has.
const maxEntries = 64

// entries returns a mapping's keys, then those that it merges in with << and lacks itself.
func (d *document) entries(n *yaml.Node, what string) ([]entry, error) {
	if n = resolveAlias(n); n.Kind != yaml.MappingNode || len(n.Content) > 2*maxEntries {
		return nil, d.at(n).wrap(invalidf("expected %s", what))
	}
	list := make([]entry, 0, len(n.Content)/2)
	has := func(name string) bool {
		return slices.ContainsFunc(list, func(e entry) bool { return e.name == name })
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		e := entry{strings.ToLower(resolveAlias(pair[0]).Value), d.at(pair[0]), resolveAlias(pair[1])}
		switch {
		case pair[0].Tag == "!!merge":
			merged = append(merged, items(e.value)...)
		case has(e.name):
			return nil, e.at.wrap(invalidf("key %s is given twice: keep one, and put several values in a [list]", quote(e.name)))
		case isNull(e.value) && n.Style&yaml.FlowStyle != 0 && len(list) > 0 && strings.IndexAny(e.name, "=0123456789") >= 0 && !strings.HasPrefix(e.name, "prefix"):
			return nil, e.at.wrap(invalidf("%s is not a key: between { and } a comma ends a value, so put quotes around the whole value", quote(e.name)))
		default:
			list = append(list, e)
		}
	}
	for _, source := range merged {
		inherited, err := d.entries(source, what)
		if err != nil {
			return nil, err
		}
		list = append(list, slices.DeleteFunc(inherited, func(e entry) bool { return has(e.name) })...)
		if len(list) > maxEntries {
			return nil, d.at(n).wrap(invalidf("expected %s", what))
		}
	}
	return list, nil
}

// eachValue calls use with the text of an entry's value or, if it may be a list, of each item.
func (d *document) eachValue(e entry, mayBeList bool, use func(text string) error) error {
	values := items(e.value)
	if e.value.Kind == yaml.SequenceNode && !mayBeList {
		return e.at.wrap(invalidf("%s takes one value, not a list", e.name))
	}
	if len(values) == 0 {
		return e.at.wrap(invalidf("%s has an empty list: give it a value, or remove the key", e.name))
	}
	for _, n := range values {
		n = resolveAlias(n)
		text := strings.TrimSpace(n.Value)
		var err error
		switch {
		case n.Kind == yaml.SequenceNode:
			err = d.eachValue(entry{e.name, d.at(n), n}, true, use)
		case n.Kind != yaml.ScalarNode:
			err = d.at(n).wrap(invalidf(`%s takes plain values: put quotes around one that has a colon, like "2001:db8::"`, e.name))
		case !strings.HasPrefix(n.Tag, "!!"):
			err = d.at(n).wrap(invalidf("%s: YAML reads %s as a tag, and weir has no negation: put an exempt rule first instead", e.name, quote(n.Tag)))
		case isNull(n) || text == "":
			err = e.at.wrap(invalidf("%s has no value: give it one, or remove the key", e.name))
		default:
			err = d.at(n).wrap(use(text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
