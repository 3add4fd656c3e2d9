package policer

import (
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The YAML library builds a tree of the whole text, at some 200 bytes a node, so a million
// overrides would take gigabytes. Long lists with a dash before each item, as MarshalText
// writes them, are therefore cut out of the text in pieces. The library still reads every
// piece, but only when its turn comes, and its tree is dropped before the next.
const (
	// pieceBytes is the size past which a list is cut, at its next item.
	pieceBytes = 4 << 10
	// pieceTag marks the item that stands in the text for a piece.
	pieceTag = "!weir-piece"
	// pieceNode is the kind of such an item in the tree. Its Value is the piece's text.
	pieceNode yaml.Kind = 1 << 16
)

var (
	// keyOfBlock finds a key whose value starts on the next line.
	keyOfBlock = regexp.MustCompile(`^ *(?:- +)?([\w-]+):( +&\S+)?( +#.*)?\s*$`)
	// quotedOrComment finds the parts of a line in which no character is YAML's own.
	quotedOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|(?m)(?:^| )#.*`)
	anchorOrAlias   = regexp.MustCompile(`(?:^|[\s\[{,])[&*]\S`)
)

// A cutText is a policy's text, parted into an outline and the pieces of its long lists.
type cutText struct {
	// outline has an item and blank lines for each piece, so that its lines keep their numbers.
	outline    strings.Builder
	blankLines int
	pieces     map[string]string
}

func cutLongLists(text string) *cutText {
	c := &cutText{pieces: map[string]string{}}
	copied := 0
	for offset := 0; offset < len(text); {
		line := firstLine(text[offset:])
		offset += len(line)
		next := strings.TrimLeft(text[offset:], " \n")
		if !strings.HasPrefix(next, "-") && !strings.HasPrefix(next, "#") || !strings.Contains(line, ":") {
			offset = max(offset, strings.LastIndexByte(text[:len(text)-len(next)], '\n')+1)
			continue
		}
		if key := keyOfBlock.FindStringSubmatch(line); key == nil || strings.EqualFold(key[1], "rules") {
			continue
		}
		pieces, indent, size := splitList(text[offset:])
		// An anchor and its aliases have to be in one tree.
		if len(pieces) > 1 && !hasAnchors(text[offset:offset+size]) {
			c.outline.WriteString(text[copied:offset])
			for _, piece := range pieces {
				c.add(piece, indent)
			}
			copied = offset + size
		}
		offset += size
	}
	c.outline.WriteString(text[copied:])
	return c
}

func firstLine(text string) string {
	if end := strings.IndexByte(text, '\n'); end >= 0 {
		return text[:end+1]
	}
	return text
}

// splitList parts the list that starts the text, if one does, into pieces of whole items.
func splitList(text string) (pieces []string, indent, size int) {
	indent, start := -1, 0
	for line := range strings.Lines(text) {
		if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			unindented := strings.TrimLeft(line, " ")
			depth := len(line) - len(unindented)
			isItem := strings.HasPrefix(unindented, "- ") || unindented == "-\n"
			if indent < 0 && !isItem {
				return nil, 0, 0
			}
			if depth < indent || depth == indent && !isItem {
				break
			}
			if indent < 0 {
				indent = depth
			} else if depth == indent && size-start >= pieceBytes {
				pieces, start = append(pieces, text[start:size]), size
			}
		}
		size += len(line)
	}
	return append(pieces, text[start:size]), indent, size
}

func hasAnchors(list string) bool {
	for line := range strings.Lines(list) {
		if strings.ContainsAny(line, "&*") && anchorOrAlias.MatchString(quotedOrComment.ReplaceAllString(line, "")) {
			return true
		}
	}
	return false
}

func (c *cutText) add(piece string, indent int) {
	name, lines := strconv.Itoa(len(c.pieces)), strings.Count(piece, "\n")
	c.outline.WriteString(strings.Repeat(" ", indent) + "- " + pieceTag + " " + name + strings.Repeat("\n", lines))
	c.pieces[name], c.blankLines = piece, c.blankLines+lines
}

// mostAtOnce returns the most lines and values that are in trees at one time.
func (c *cutText) mostAtOnce() int {
	largest := 0
	for _, piece := range c.pieces {
		// An override may list a million flows, whose quoted names hold commas.
		if len(piece) > maxTreeValues {
			piece = quotedOrComment.ReplaceAllString(piece, "")
		}
		largest = max(largest, countValues(piece))
	}
	return countValues(c.outline.String()) - c.blankLines + largest
}

// attach gives the outline's tree the text of each piece.
func (c *cutText) attach(n *yaml.Node) {
	if piece, ok := c.pieces[n.Value]; ok && n.Tag == pieceTag {
		delete(c.pieces, n.Value)
		n.Kind, n.Value = pieceNode, piece
	}
	for _, child := range n.Content {
		c.attach(child)
	}
}

// items yields the items of a list, those of its pieces too, and anything else as a list of one.
func (d *document) items(list *yaml.Node) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		for _, n := range asList(list) {
			items := []*yaml.Node{n}
			if n.Kind == pieceNode {
				piece, err := parseTree(n.Value, n.Line-1)
				if err != nil {
					yield(nil, place{file: d.path}.wrap(err))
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
