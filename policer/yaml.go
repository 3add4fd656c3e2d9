package policer

import (
	"errors"
	"io"
	"regexp"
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
			return nil, syntaxError(err, text)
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

// bareIPv6 finds the addresses whose colons YAML takes for its own.
var bareIPv6 = regexp.MustCompile(`[\s\[,]::|::([\s\],}]|$)`)

func syntaxError(err error, text string) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	advice := "check the indentation, brackets and quotes near there"
	switch {
	case strings.Contains(cause, "cannot start any token"), strings.Contains(cause, "tab character"):
		advice = "indent with spaces, not tabs, and put quotes around a value that starts with @, % or `"
	case strings.Contains(text, "\u00a0"):
		advice = "the text has no-break spaces, as if copied from a web page, so replace them with plain ones"
	case strings.Contains(cause, "could not find expected ':'"):
		advice = "write each key like rate: 10mbit, with a space after the colon"
	case bareIPv6.MatchString(text):
		advice = `put quotes around an IPv6 address that starts or ends with ::, like "::1", and ` + advice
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
