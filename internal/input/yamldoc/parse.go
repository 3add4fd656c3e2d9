// Package yamldoc reads a YAML file within bounds on time and memory, and walks its lists and
// mappings. Its errors name the file and the line.
package yamldoc

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
)

const (
	// maxTextValues bounds the time that a text takes. The largest policy that MarshalText
	// writes has 13 lines and values for each override and 2 for each prefix.
	maxTextValues = 16_000_000
	// maxTreeValues and maxTreeBytes bound the memory that it takes: long lists count only one piece at a time.
	maxTreeValues, maxTreeBytes = 4_000_000, 160 << 20
	// maxAliasBytes bounds what aliases add to a policy, at nodeBytes a node plus its text.
	maxAliasBytes, nodeBytes = 64 << 20, 16
)

// A File is where a text came from.
type File struct {
	// Path is empty for a text of no file.
	Path string
	// Holds is what the file lists, such as "rules".
	Holds string
}

// At returns the place of a node.
func (f File) At(n *yaml.Node) input.Place { return input.Place{File: f.Path, Line: n.Line} }

func (f File) wrap(err error) error { return input.Place{File: f.Path}.Wrap(err) }

// countValues bounds the size of a text's tree before it is built. Each mark can start a
// key and its value.
func countValues(text string) (count int) {
	for _, mark := range []string{"\n", ",", "[", "{", "- ", "? "} {
		count += strings.Count(text, mark)
	}
	return count
}

func (f File) tooLarge(limit string) error {
	const advice = "put overrides in a CSV file, with overrides-file, and addresses in a list, with @FILE"
	return f.wrap(input.Errorf("it has over %s: %s", limit, advice))
}

// Parse returns the tree of a text's one document, or nil if there is none.
func (f File) Parse(text string) (*yaml.Node, error) {
	root, err := f.parseTree(text, 0)
	if root == nil {
		return nil, f.wrap(err)
	}
	return root, f.wrap(checkAliases(root))
}

// ParseLarge is Parse for a text that may have long lists, whose items only [File.Items] can give.
func (f File) ParseLarge(text string) (*yaml.Node, error) {
	if countValues(text) > maxTextValues {
		return nil, f.tooLarge("16 million lines and values")
	}
	cut := cutLongLists(text)
	if values, sizeBytes := cut.mostAtOnce(); values > maxTreeValues || sizeBytes > maxTreeBytes {
		return nil, f.tooLarge("4 million lines and values, or 160 MiB, outside of long lists")
	}
	root, err := f.parseTree(cut.outline, 0)
	if root == nil {
		return nil, f.wrap(err)
	}
	cut.attach(root)
	if len(cut.pieces) > 0 {
		return nil, f.wrap(input.Errorf("not valid YAML: a long list stands inside a text: look above it for an open quote, a | or a >"))
	}
	return root, f.wrap(checkAliases(root))
}

// parseTree reads a text that stands below so many lines of its file.
func (f File) parseTree(text string, linesAbove int) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err, text, linesAbove)
		case IsNull(document.Content[0]):
		case root != nil:
			return nil, input.Errorf("line %d starts a second YAML document: put all %s in one list", linesAbove+document.Line, f.Holds)
		default:
			root = document.Content[0]
			moveDown(root, linesAbove)
		}
	}
}

func moveDown(n *yaml.Node, lines int) {
	n.Line += lines
	for _, child := range n.Content {
		moveDown(child, lines)
	}
}

func checkAliases(root *yaml.Node) error {
	_, err := (&aliasCheck{sizes: map[*yaml.Node]int{}}).size(root)
	return err
}

// An aliasCheck refuses aliases that loop or multiply, without expanding them.
type aliasCheck struct {
	sizes      map[*yaml.Node]int // of each finished node that has an anchor
	addedBytes int
}

func (c *aliasCheck) size(n *yaml.Node) (int, error) {
	if n.Kind == yaml.AliasNode {
		size, finished := c.sizes[n.Alias]
		c.addedBytes += size
		if !finished || c.addedBytes > maxAliasBytes {
			return 0, input.Errorf("the alias on line %d holds itself, or aliases add over %d MiB to the policy: use fewer",
				n.Line, maxAliasBytes>>20)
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
