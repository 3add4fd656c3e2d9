package policer

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// asList returns the items of a list, and anything else as a list of one.
func asList(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// items yields the items of a list, those of its pieces too, and anything else as a list of one.
func (d *document) items(list *yaml.Node) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		for _, n := range asList(list) {
			items := []*yaml.Node{n}
			if n.Kind == pieceNode {
				piece, err := parseTree(n.Value, n.Line-1)
				if err != nil {
					yield(nil, input.Place{File: d.path}.Wrap(err))
					return
				}
				items = asList(piece)
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// An entry is a key of a YAML mapping, in lower case, with its value.
type entry struct {
	name  string
	at    input.Place
	value *yaml.Node
}

// maxEntries is more keys than any mapping of a policy has.
const maxEntries = 64

// looksLikeValue finds the "keys" of {dport: 53,80} and {flow: src=192.0.2.7,dport=53}.
var looksLikeValue = regexp.MustCompile(`^\d|=`)

// entries returns a mapping's keys, then those that it merges in with << and lacks itself.
func (d *document) entries(n *yaml.Node, what string) ([]entry, error) {
	if n = resolveAlias(n); n.Kind != yaml.MappingNode || len(n.Content) > 2*maxEntries {
		return nil, d.at(n).Wrap(input.Errorf("expected %s", what))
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
			merged = append(merged, asList(e.value)...)
		case has(e.name):
			return nil, e.at.Wrap(input.Errorf("key %s is given twice: keep one, and put several values in a [list]", input.Quote(e.name)))
		case isNull(e.value) && n.Style&yaml.FlowStyle != 0 && looksLikeValue.MatchString(e.name):
			return nil, e.at.Wrap(input.Errorf("%s is not a key: between { and } a comma ends a value, so put quotes around the whole value", input.Quote(e.name)))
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
			return nil, d.at(n).Wrap(input.Errorf("expected %s", what))
		}
	}
	return list, nil
}

// eachValue calls use with the text of an entry's value or, if it may be a list, of each item.
func (d *document) eachValue(e entry, mayBeList bool, use func(text string) error) error {
	if e.value.Kind == yaml.SequenceNode && !mayBeList {
		return e.at.Wrap(input.Errorf("%s takes one value, not a list", e.name))
	}
	if len(asList(e.value)) == 0 {
		return e.at.Wrap(input.Errorf("%s has an empty list: give it a value, or remove the key", e.name))
	}
	for n, err := range d.items(e.value) {
		if err != nil {
			return err
		}
		n = resolveAlias(n)
		text := strings.TrimSpace(n.Value)
		switch {
		case n.Kind == yaml.SequenceNode:
			err = d.eachValue(entry{e.name, d.at(n), n}, true, use)
		case n.Kind != yaml.ScalarNode && e.name == "action":
			err = d.at(n).Wrap(input.Errorf("action takes one word: write it like drop, dscp=cs1 or mark=7"))
		case n.Kind != yaml.ScalarNode:
			err = d.at(n).Wrap(input.Errorf(`%s takes plain values: put quotes around one that has a colon, like "2001:db8::"`, e.name))
		case !strings.HasPrefix(n.Tag, "!!"):
			err = d.at(n).Wrap(input.Errorf("%s: YAML reads %s as a tag, so put quotes around it; to leave packets out of a match, use not", e.name, input.Quote(n.Tag)))
		case isNull(n) || text == "":
			err = e.at.Wrap(input.Errorf("%s has no value: give it one, or remove the key", e.name))
		default:
			err = d.at(n).Wrap(use(text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
