package policer

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/text/yamlerror"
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

// countValues bounds the size of a text's tree before it is built. Each mark can start a
// key and its value.
func countValues(text string) (count int) {
	for _, mark := range []string{"\n", ",", "[", "{", "- ", "? "} {
		count += strings.Count(text, mark)
	}
	return count
}

func yamlTooLarge(limit string) error {
	return input.Errorf("it has over %s: put overrides in a CSV file, with overrides-file, and addresses in a list, with @FILE", limit)
}

// parseYAML returns the tree of a text's one document, or nil if there is none.
func parseYAML(text string) (*yaml.Node, error) {
	if countValues(text) > maxTextValues {
		return nil, yamlTooLarge("16 million lines and values")
	}
	cut := cutLongLists(text)
	if values, sizeBytes := cut.mostAtOnce(); values > maxTreeValues || sizeBytes > maxTreeBytes {
		return nil, yamlTooLarge("4 million lines and values, or 160 MiB, outside of long lists")
	}
	root, err := parseTree(cut.outline, 0)
	if root == nil {
		return nil, err
	}
	if cut.attach(root); len(cut.pieces) > 0 {
		return nil, input.Errorf("not valid YAML: a long list stands inside a text: look above it for an open quote, a | or a >")
	}
	if _, err := (&aliasCheck{sizes: map[*yaml.Node]int{}}).size(root); err != nil {
		return nil, err
	}
	return root, nil
}

// parseTree reads a text that stands below so many lines of its file.
func parseTree(text string, linesAbove int) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, input.Errorf("%w", yamlerror.Explain(err, text, linesAbove))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, input.Errorf("line %d starts a second YAML document: put all rules in one list", linesAbove+document.Line)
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

// An aliasCheck refuses aliases that loop or multiply, without expanding them.
type aliasCheck struct {
	sizes      map[*yaml.Node]int // of each finished node that has an anchor
	addedBytes int
}

func (c *aliasCheck) size(n *yaml.Node) (int, error) {
	if n.Kind == yaml.AliasNode {
		size, finished := c.sizes[n.Alias]
		if c.addedBytes += size; !finished || c.addedBytes > maxAliasBytes {
			return 0, input.Errorf("the alias on line %d holds itself, or aliases add over %d MiB to the policy: use fewer", n.Line, maxAliasBytes>>20)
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
