package service

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/text/spelling"
	"github.com/weir/weir/internal/text/yamlerror"
	"github.com/weir/weir/policer"
)

const (
	maxHostFileBytes = 1 << 20
	maxDuties        = 1000
	maxPatterns      = 10_000
	exampleDuty      = "{interfaces: [eth0], policy: edge.yaml}"
	exampleHostFile  = "attach: [" + exampleDuty + "]"
)

// A HostFile says which policy goes on which of a host's interfaces.
type HostFile struct {
	// Duties are in the file's order. An interface belongs to the first of its direction that selects it.
	Duties []Duty
	text   []byte
}

// A hostFileError is a mistake in a host file, which is as invalid as one in a policy.
type hostFileError struct {
	path string
	// line is 0 for the file as a whole.
	line  int
	cause error
}

func (e hostFileError) Error() string {
	if e.line == 0 {
		return fmt.Sprintf("%s: %v", e.path, e.cause)
	}
	return fmt.Sprintf("%s line %d: %v", e.path, e.line, e.cause)
}

func (hostFileError) Unwrap() error { return policer.ErrInvalid }

// ReadHostFile reads a host file, but not the policies that it names.
func ReadHostFile(path string) (*HostFile, error) {
	info, err := os.Stat(path)
	var text []byte
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = errors.New("it is a folder, a pipe or a device, and a host file must be a plain file that a reload can read again")
	case info.Size() > maxHostFileBytes:
		err = errors.New("a host file holds at most 1 MiB")
	default:
		text, err = os.ReadFile(path)
	}
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read it: %w", inPath.Err)
	}
	if err != nil {
		return nil, hostFileError{path, 0, err}
	}
	return parseHostFile(path, text)
}

// A hostParser parses the host file at a path.
type hostParser struct {
	path     string
	patterns int
}

func (h *hostParser) errorf(at *yaml.Node, format string, args ...any) error {
	return hostFileError{h.path, at.Line, fmt.Errorf(format, args...)}
}

func parseHostFile(path string, text []byte) (*HostFile, error) {
	h := &hostParser{path: path}
	items, err := h.items(text)
	if err != nil {
		return nil, err
	}
	file := &HostFile{text: text}
	for _, item := range items {
		duty, err := h.duty(item)
		if err != nil {
			return nil, err
		}
		for i, earlier := range file.Duties {
			if earlier.Direction != duty.Direction {
				continue
			}
			if pattern := earlier.Interfaces.shadows(duty.Interfaces); pattern != "" {
				return nil, h.errorf(item, "line %d takes %q on %v already, and the first item to select an interface gets it: remove one, or put the narrower first",
					items[i].Line, pattern, duty.Direction)
			}
		}
		file.Duties = append(file.Duties, duty)
	}
	return file, nil
}

// items returns those of the list under attach.
func (h *hostParser) items(text []byte) ([]*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, hostFileError{h.path, 0, yamlerror.Explain(err, string(text), 0)}
		}
		switch content := document.Content[0]; {
		case content.Tag == "!!null":
		case root != nil:
			return nil, h.errorf(&document, "a second YAML document starts here: put all items in one list")
		default:
			root = content
		}
	}
	if root == nil {
		return nil, hostFileError{h.path, 0, errors.New("the file is empty: it needs a list, like " + exampleHostFile)}
	}
	if slices.ContainsFunc(root.Content, func(n *yaml.Node) bool { return n.Value == "rules" }) {
		return nil, h.errorf(root, "this is a policy: give it with -f, or name it in a host file, like %s", exampleHostFile)
	}
	values, err := h.mapping(root, exampleHostFile, "attach")
	if err != nil {
		return nil, err
	}
	switch list := values["attach"]; {
	case list == nil || list.Kind != yaml.SequenceNode:
		return nil, h.errorf(root, "attach takes a list, like [%s]", exampleDuty)
	case len(list.Content) > maxDuties:
		return nil, h.errorf(list, "attach has at most 1,000 items: select interfaces with globs")
	default:
		return list.Content, nil
	}
}

// mapping returns the values by their keys, in lower case.
func (h *hostParser) mapping(n *yaml.Node, example string, known ...string) (map[string]*yaml.Node, error) {
	if n = resolveAlias(n); n.Kind != yaml.MappingNode {
		return nil, h.errorf(n, "expected keys with values, like %s", example)
	}
	values := map[string]*yaml.Node{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := strings.ToLower(pair[0].Value)
		if !slices.Contains(known, key) {
			if nearest, near := spelling.Nearest(key, known); near {
				return nil, h.errorf(pair[0], "unknown key %.64q: did you mean %q?", key, nearest)
			}
			return nil, h.errorf(pair[0], "unknown key %.64q: give one of %s", key, strings.Join(known, ", "))
		}
		if values[key] != nil {
			return nil, h.errorf(pair[0], "key %q is given twice: keep one", key)
		}
		values[key] = resolveAlias(pair[1])
	}
	return values, nil
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
