package policer

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/internal/text/spelling"
)

// An export says where an overrides file is and how to read it. With only a path, the file's
// header names the keys itself.
type export struct {
	path    string
	columns []column
	// unit goes after the bare numbers in rate columns.
	unit    string
	minRows int
	// hasMinRows tells a min-rows of 0 from none.
	hasMinRows bool
}

// A column is a title in another program's header, and the key that its cells stand for.
type column struct{ title, key string }

func (c column) hasTitle(cell string) bool {
	return strings.EqualFold(strings.Join(strings.Fields(cell), " "), c.title)
}

const exampleExport = "{path: devices.csv, columns: {flow: IPv4, rate: Download}, unit: mbit}"

// addExports reads each file that a value of overrides-file names, by a path or by a map.
func (d *document) addExports(r *Rule, from *origin, e entry) error {
	add := func(path string) error { return d.addOverridesFile(r, from, &export{path: path}) }
	isMap := func(n *yaml.Node) bool { return resolveAlias(n).Kind == yaml.MappingNode }
	if !slices.ContainsFunc(asList(e.value), isMap) {
		return d.eachValue(e, true, add)
	}
	for n, err := range d.items(e.value) {
		switch {
		case err != nil:
		case isMap(n):
			var x *export
			if x, err = d.export(n); err == nil {
				err = d.at(n).Wrap(d.addOverridesFile(r, from, x))
			}
		default:
			err = d.eachValue(entry{e.name, d.at(n), resolveAlias(n)}, true, add)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// exportOfFlag reads a path, or a map as YAML writes it on one line.
func (rd *reader) exportOfFlag(value string) (*export, error) {
	if !strings.HasPrefix(value, "{") || !strings.Contains(value, ":") {
		return &export{path: value}, nil
	}
	root, err := parseYAML(value)
	if err != nil {
		return nil, input.Blame(keyOverridesFile, err)
	}
	x, err := (&document{reader: rd}).export(root)
	return x, input.Blame(keyOverridesFile, err)
}

func (d *document) export(n *yaml.Node) (*export, error) {
	entries, err := d.entries(n, "a path, or a map like "+exampleExport)
	if err != nil {
		return nil, err
	}
	x := new(export)
	for _, e := range entries {
		switch e.name {
		case "path":
			err = d.eachValue(e, false, func(text string) error { x.path = text; return nil })
		case "columns":
			err = d.columns(x, e)
		case "unit":
			err = d.eachValue(e, false, func(text string) error {
				x.unit = text
				_, err := parseRate("1 " + text)
				return input.Blame(e.name, err)
			})
		case "min-rows":
			err = d.eachValue(e, false, func(text string) (err error) {
				x.hasMinRows = true
				x.minRows, err = parseNumber(text, 0, maxOverrides)
				return input.Blame(e.name, err)
			})
		default:
			err = e.at.Wrap(input.Unknown("key", e.name, []string{"path", "columns", "unit", "min-rows"}))
		}
		if err != nil {
			return nil, err
		}
	}
	if x.path == "" {
		return nil, d.at(n).Wrap(input.Errorf("%s has no path: write it like %s", keyOverridesFile, exampleExport))
	}
	return x, nil
}

func (d *document) columns(x *export, all entry) error {
	entries, err := d.entries(all.value, "keys with the titles of their columns, like {flow: [IPv4, IPv6], rate: Download}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.name != keyFlow {
			if _, err := findKey(e.name, (*key).ofOverride, keyFlow); err != nil {
				return e.at.Wrap(err)
			}
		}
		err := d.eachValue(e, e.name == keyFlow, func(title string) error {
			if len(x.columns) == maxEntries {
				return input.Errorf("at most %d columns can be read", maxEntries)
			}
			if i := x.columnOf(title); i >= 0 {
				return input.Errorf("column %s is read as %s already: a column stands for one key", input.Quote(title), x.columns[i].key)
			}
			x.columns = append(x.columns, column{strings.Join(strings.Fields(title), " "), e.name})
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(x.columns, func(c column) bool { return c.key == keyFlow }) {
		x.columns = append(x.columns, column{keyFlow, keyFlow})
	}
	return nil
}

func (x *export) columnOf(title string) int {
	return slices.IndexFunc(x.columns, func(c column) bool { return c.hasTitle(title) })
}

// missingFrom returns the titles of the columns that a header lacks.
func (x *export) missingFrom(cells []string) (titles []string) {
	for _, c := range x.columns {
		if !slices.ContainsFunc(cells, c.hasTitle) {
			titles = append(titles, c.title)
		}
	}
	return titles
}

// openSheet finds the header, and with it the separator: it is the first line that has every column.
func (x *export) openSheet(path, text string) (*sheet, error) {
	if x.columns == nil {
		return openSheet(path, text)
	}
	const searchedLines = 100
	s := &sheet{path: path, text: text, isExport: true}
	var nearest, nearestLacks []string
	var nearestAt input.Place
	for line := range strings.Lines(text) {
		for _, separator := range sheetSeparators {
			cells, err := newExportRows(line, separator).Read()
			if err != nil || trimCells(cells) {
				continue
			}
			lacks := x.missingFrom(cells)
			if lacks == nil {
				s.rows = newExportRows(s.text, separator)
				return s, x.readHeader(s)
			}
			if nearest == nil || cmp.Or(len(lacks)-len(nearestLacks), len(nearest)-len(cells)) < 0 {
				nearest, nearestLacks, nearestAt = cells, lacks, input.Place{File: path, Line: s.linesAbove + 1}
			}
		}
		if s.skipTitle(line); s.linesAbove == searchedLines {
			break
		}
	}
	if nearest == nil {
		return nil, input.Errorf("%s has no header: it needs a line that names the column %s", input.Place{File: path}, input.Quote(x.columns[0].title))
	}
	return nil, nearestAt.Wrap(missingColumn(nearestLacks[0], nearest))
}

func missingColumn(title string, header []string) error {
	advice := "mend the export, or columns"
	if similar, near := spelling.Nearest(title, header); near {
		advice = fmt.Sprintf("did you mean %s?", input.Quote(similar))
	}
	return input.Errorf("the header has no column %s, only %s: %s", input.Quote(title), input.Quote(strings.Join(header, ", ")), advice)
}

func (x *export) readHeader(s *sheet) error {
	at := input.Place{File: s.path, Line: s.linesAbove + 1}
	cells, err := s.rows.Read()
	if err != nil {
		return at.Wrap(quoteError(err))
	}
	taken := make([]bool, len(x.columns))
	for _, cell := range cells {
		name := unreadColumn
		if i := x.columnOf(cell); i >= 0 {
			if taken[i] {
				return at.Wrap(input.Errorf("there are two %s columns: rename one", input.Quote(x.columns[i].title)))
			}
			name, taken[i] = x.columns[i].key, true
		}
		var k *key
		if name != unreadColumn && name != keyFlow {
			k, _ = findOverrideKey(name)
		}
		s.header, s.columns = append(s.header, name), append(s.columns, k)
	}
	return nil
}

// withUnit completes a cell of a rate column that holds only a number.
func (x *export) withUnit(k *key, cell string) string {
	switch {
	case x.unit == "" || k.Name != keyRate && k.Name != keyGuarantee:
		return cell
	case strings.TrimLeft(cell, "0123456789.,") == "":
		return cell + " " + x.unit
	case withExponent.MatchString(cell):
		number, _ := new(big.Rat).SetString(cell)
		return quantity.Decimal(number) + " " + x.unit
	}
	return cell
}

// withExponent finds a number as spreadsheets write large ones, such as 1E+08.
var withExponent = regexp.MustCompile(`^\d{1,9}(\.\d{1,20})?[eE][+-]?\d\d?$`)

func (x *export) checkRowCount(path string, rows int) error {
	if rows < x.minRows {
		return input.Errorf("%s has %s with flows, and min-rows is %s: it may be cut off, so export it again, or lower min-rows",
			input.Place{File: path}, figures.Counted(uint64(rows), "row"), figures.Count(uint64(x.minRows)))
	}
	return nil
}
