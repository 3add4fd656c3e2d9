package yamldoc

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The YAML library builds a tree of the whole text, at some 200 bytes a node, so a million
// overrides would take gigabytes. Long lists, as MarshalText and JSON encoders write them,
// are therefore cut out of the text in pieces. The library still reads every piece, but
// only when its turn comes, and its tree is dropped before the next.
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
	outline    string
	blankLines int
	pieces     map[string]string
}

func cutLongLists(text string) *cutText {
	c := &cutText{pieces: map[string]string{}}
	c.outline = c.cutBracketed(c.cutDashed(text))
	return c
}

// cutDashed cuts out the long lists that have a dash before each item, and returns the rest.
func (c *cutText) cutDashed(text string) string {
	var outline strings.Builder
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
		pieces, indent, size := splitDashed(text[offset:])
		// An anchor and its aliases have to be in one tree.
		if len(pieces) > 1 && !hasAnchors(text[offset:offset+size]) {
			outline.WriteString(text[copied:offset])
			for _, piece := range pieces {
				outline.WriteString(strings.Repeat(" ", indent) + "- " + c.add(piece))
			}
			copied = offset + size
		}
		offset += size
	}
	return outline.String() + text[copied:]
}

func firstLine(text string) string {
	if end := strings.IndexByte(text, '\n'); end >= 0 {
		return text[:end+1]
	}
	return text
}

// splitDashed parts the list that starts the text, if one does, into pieces of whole items.
func splitDashed(text string) (pieces []string, indent, size int) {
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

// cutBracketed cuts out the long lists of addresses and overrides that stand between [ and ],
// and returns the rest.
func (c *cutText) cutBracketed(text string) string {
	var outline strings.Builder
	copied := 0
	for offset := 0; ; {
		skipped := strings.IndexAny(text[offset:], "[#")
		if skipped < 0 {
			return outline.String() + text[copied:]
		}
		before := text[:offset+skipped]
		offset += skipped + 1
		if text[offset-1] == '#' {
			offset += len(firstLine(text[offset:]))
			continue
		}
		key, isValue := strings.CutSuffix(strings.TrimRight(before, " \n"), ":")
		key = strings.TrimSuffix(key, `"`)
		if !isValue || !strings.HasSuffix(key, "overrides") && !strings.HasSuffix(key, "src") && !strings.HasSuffix(key, "dst") {
			continue
		}
		pieces, size := splitBracketed(text[offset:])
		if len(pieces) > 1 {
			outline.WriteString(text[copied:offset])
			for _, piece := range pieces {
				outline.WriteString(c.add("["+piece+"]") + ",")
			}
			copied = offset + size
		}
		offset += size
	}
}

// splitBracketed parts the text up to a list's ] into pieces of whole items. It gives none for
// a list with any syntax that JSON lacks, but for plain values, as that could hide a comma.
func splitBracketed(text string) (pieces []string, size int) {
	depth, start, quoted := 0, 0, false
	for ; size < len(text); size++ {
		switch mark := text[size]; {
		case quoted && mark == '\\' && size+1 < len(text):
			size++
		case quoted:
			quoted = mark != '"'
		case mark == '"':
			if before := strings.TrimRight(text[:size], " \t\n"); before != "" && strings.IndexByte("[{,:", before[len(before)-1]) < 0 {
				return nil, size
			}
			quoted = true
		case strings.IndexByte("'#&*!", mark) >= 0:
			return nil, size
		case mark == '[', mark == '{':
			depth++
		case mark == ']' && depth == 0:
			return append(pieces, text[start:size]), size
		case mark == ']', mark == '}':
			depth--
		case mark == ',' && depth == 0 && size-start >= pieceBytes:
			pieces, start = append(pieces, text[start:size]), size+1
		}
	}
	return nil, size
}

// add keeps a piece, and returns the item that stands for it, which takes as many lines.
func (c *cutText) add(piece string) string {
	name, lines := strconv.Itoa(len(c.pieces)), strings.Count(piece, "\n")
	c.pieces[name], c.blankLines = piece, c.blankLines+lines
	return pieceTag + " " + name + strings.Repeat("\n", lines)
}

// mostAtOnce returns the most lines and values, and the most text, that are in trees at one time.
func (c *cutText) mostAtOnce() (values, sizeBytes int) {
	for _, piece := range c.pieces {
		sizeBytes = max(sizeBytes, len(piece))
		// An override may list a million flows, whose quoted names hold commas.
		if len(piece) > maxTreeValues {
			piece = quotedOrComment.ReplaceAllString(piece, "")
		}
		values = max(values, countValues(piece))
	}
	return countValues(c.outline) - c.blankLines + values, len(c.outline) + sizeBytes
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
