package yamldoc

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
)

// IsNull reports whether a node has no value.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// Resolve returns the node that an alias stands for, and any other as it is.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// AsList returns the items of a list, and anything else as a list of one.
func AsList(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// Items yields the items of a list, those of its pieces too, and anything else as a list of one.
func (f File) Items(list *yaml.Node) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		for _, n := range AsList(list) {
			items := []*yaml.Node{n}
			if n.Kind == pieceNode {
				piece, err := f.parseTree(n.Value, n.Line-1)
				if err != nil {
					yield(nil, f.wrap(err))
					return
				}
				items = AsList(piece)
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// An Entry is a key of a YAML mapping, in lower case, with its value.
type Entry struct {
	Name  string
	At    input.Place
	Value *yaml.Node
}

// MaxEntries is more keys than any mapping of a policy has.
const MaxEntries = 64

// looksLikeValue finds the "keys" of {dport: 53,80} and {flow: src=192.0.2.7,dport=53}.
var looksLikeValue = regexp.MustCompile(`^\d|=`)

// Entries returns a mapping's keys, then those that it merges in with << and lacks itself.
func (f File) Entries(n *yaml.Node, what string) ([]Entry, error) {
	n = Resolve(n)
	if n.Kind != yaml.MappingNode || len(n.Content) > 2*MaxEntries {
		return nil, f.At(n).Wrap(input.Errorf("expected %s", what))
	}
	list := make([]Entry, 0, len(n.Content)/2)
	has := func(name string) bool {
		return slices.ContainsFunc(list, func(e Entry) bool { return e.Name == name })
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		e := Entry{strings.ToLower(Resolve(pair[0]).Value), f.At(pair[0]), Resolve(pair[1])}
		switch {
		case pair[0].Tag == "!!merge":
			merged = append(merged, AsList(e.Value)...)
		case has(e.Name):
			return nil, e.At.Wrap(input.Errorf("key %s is given twice: keep one, and put several values in a [list]", input.Quote(e.Name)))
		case IsNull(e.Value) && n.Style&yaml.FlowStyle != 0 && looksLikeValue.MatchString(e.Name):
			return nil, e.At.Wrap(input.Errorf("%s is not a key: "+
				"between { and } a comma ends a value, so put quotes around the whole value", input.Quote(e.Name)))
		default:
			list = append(list, e)
		}
	}
	for _, source := range merged {
		inherited, err := f.Entries(source, what)
		if err != nil {
			return nil, err
		}
		list = append(list, slices.DeleteFunc(inherited, func(e Entry) bool { return has(e.Name) })...)
		if len(list) > MaxEntries {
			return nil, f.At(n).Wrap(input.Errorf("expected %s", what))
		}
	}
	return list, nil
}
