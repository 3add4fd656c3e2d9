package policer

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
)

const keyFlow = "flow"

// A sheet is a CSV file of overrides, read past its header.
type sheet struct {
	rows *csv.Reader
	path string
	// linesAbove is how many lines of title stand above the header.
	linesAbove int
	header     []string
	// columns has the key of each column. It is nil for the flows and for notes.
	columns []*key
}

// addOverridesFile gives the rule an override for each row of a CSV file.
func (rd *reader) addOverridesFile(r *Rule, from *origin, name string) error {
	path := rd.resolve(name)
	text, err := rd.readFile(path)
	if err != nil {
		return err
	}
	s, err := openSheet(path, text)
	if err != nil {
		return err
	}
	// Room for all rows is made once: growing by steps would copy a large export many times.
	const shortRowBytes = 16
	room := min(strings.Count(text, "\n"), len(text)/shortRowBytes, maxOverrides)
	for ; ; room = 0 {
		cells, at, err := s.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		r.Overrides, from.overrides = slices.Grow(r.Overrides, room), slices.Grow(from.overrides, room)
		r.Overrides = append(r.Overrides, Override{})
		if err == nil {
			err = rd.readRow(s, cells, r, &r.Overrides[len(r.Overrides)-1])
		}
		if err != nil {
			return at.wrap(err)
		}
		from.overrides = append(from.overrides, at)
	}
}

// openSheet finds the header, and with it the separator: it is the first line that one of
// the usual separators splits into several cells, one of them "flow".
func openSheet(path, text string) (*sheet, error) {
	s, rest := &sheet{path: path}, text
	for line := range strings.Lines(text) {
		if strings.Contains(strings.ToLower(line), keyFlow) {
			for _, separator := range ",;\t|" {
				s.rows = newRows(line, separator)
				if cells, _, err := s.next(); err == nil && len(cells) > 1 && slices.ContainsFunc(cells, isFlowColumn) {
					s.rows = newRows(rest, separator)
					return s, s.readHeader()
				}
			}
		}
		s.linesAbove++
		rest = rest[len(line):]
	}
	return nil, invalidf("%s has no header: start it with a line that names the flow column and the others, such as flow,rate", path)
}

func isFlowColumn(cell string) bool { return strings.EqualFold(cell, keyFlow) }

func newRows(text string, separator rune) *csv.Reader {
	rows := csv.NewReader(strings.NewReader(text))
	rows.Comma, rows.Comment = separator, '#'
	rows.FieldsPerRecord, rows.ReuseRecord = -1, true
	rows.TrimLeadingSpace = separator != '\t' // or empty cells would vanish
	return rows
}

// next returns the trimmed cells of the next row that is neither empty nor a comment.
func (s *sheet) next() ([]string, place, error) {
	for {
		cells, err := s.rows.Read()
		if bad := (*csv.ParseError)(nil); errors.As(err, &bad) {
			return nil, place{s.path, s.linesAbove + bad.StartLine}, invalidf("%w: put quotes around a whole cell, and double those inside it", bad.Err)
		}
		if err != nil {
			return nil, place{}, err
		}
		empty := true
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
			empty = empty && cells[i] == ""
		}
		if !empty && !strings.HasPrefix(cells[0], "#") {
			line, _ := s.rows.FieldPos(0)
			return cells, place{s.path, s.linesAbove + line}, nil
		}
	}
}

// noteColumns are for people, and are not read.
var noteColumns = []string{"comment", "description", "note", "remark"}

func (s *sheet) readHeader() error {
	cells, at, err := s.next()
	if err != nil {
		return at.wrap(err)
	}
	for _, cell := range cells {
		name := strings.ToLower(cell)
		var k *key
		switch {
		case name == "", slices.Contains(noteColumns, strings.TrimSuffix(name, "s")), name[0] == '#':
		case slices.Contains(s.header, name):
			return at.wrap(invalidf("there are two %s columns: remove one", name))
		case name != keyFlow:
			if k, err = findKey(cell, (*key).ofOverride, keyFlow); err != nil {
				return at.wrap(invalidf("%w (a column is skipped if its name starts with #)", err))
			}
		}
		s.header, s.columns = append(s.header, name), append(s.columns, k)
	}
	return nil
}

func (rd *reader) readRow(s *sheet, cells []string, r *Rule, o *Override) error {
	for i, cell := range cells {
		if cell != "" && (i >= len(s.header) || s.header[i] == "") {
			return invalidf("%s stands in a column without a header: name the column, or put quotes around a value that holds %q", quote(cell), s.rows.Comma)
		}
	}
	for i, cell := range cells {
		var err error
		switch {
		case cell == "":
		case s.columns[i] != nil:
			err = rd.addToOverride(o, s.columns[i], cell)
		case s.header[i] == keyFlow:
			err = rd.addFlows(r, o, cell)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
