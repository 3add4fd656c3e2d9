// Package sheet reads CSV files of overrides, as people and other programs save them: it finds the
// header and the separator, and gives the rows with their places.
package sheet

import (
	"encoding/csv"
	"errors"
	"slices"
	"strings"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/addrlist"
)

const (
	keyFlow         = "flow"
	sheetSeparators = ",;\t|"
	// unreadColumn stands in a sheet's header for the columns of an export that nothing is taken from.
	unreadColumn = "-"
)

// A Sheet is a CSV file of overrides, read row by row from its header on.
type Sheet struct {
	rows *csv.Reader
	path string
	// text starts at the header. What stands before it is above, and has linesAbove lines.
	text, above string
	linesAbove  int
	// Titles has the lines above the header that are not comments, and Quoted those in a cell that look like rows.
	Titles, Quoted input.Skips
	// Header has each column's name, in lower case. IsKey is false for the flows and for what is not read.
	Header []string
	IsKey  []bool
	// IsExport is set for another program's file, whose columns the policy names.
	IsExport bool
}

// Open finds the header, and with it the separator: it is the first line that one of
// the usual separators splits into several cells, one of them "flow".
func Open(path, text string, checkKey func(name string) error) (*Sheet, error) {
	s := &Sheet{path: path, text: text}
	for line := range strings.Lines(text) {
		if strings.Contains(strings.ToLower(line), keyFlow) {
			if cells, separator := findCells(line, isFlowColumn); cells != nil {
				s.above, s.rows = text[:len(text)-len(s.text)], newRows(s.text, separator)
				return s, s.readHeader(checkKey)
			}
		}
		s.skipTitle(line)
	}
	return nil, noFlowColumn(path, text, checkKey)
}

// skipTitle passes over a line above the header.
func (s *Sheet) skipTitle(line string) {
	s.linesAbove++
	s.text = s.text[len(line):]
	// Excel reads a first line like sep=; as the name of the separator.
	if title := strings.TrimFunc(line, addrlist.IsSeparator); !strings.HasPrefix(title, "#") && title != "sep=" {
		s.Titles.Add(input.Place{File: s.path, Line: s.linesAbove}, title)
	}
}

// findCells returns a line's cells under the first separator that gives several, one of them wanted.
func findCells(line string, wanted func(cell string) bool) ([]string, rune) {
	for _, separator := range sheetSeparators {
		cells, err := newRows(line, separator).Read()
		if err == nil && len(cells) > 1 && !trimCells(cells) && !strings.HasPrefix(cells[0], "#") && slices.ContainsFunc(cells, wanted) {
			return cells, separator
		}
	}
	return nil, 0
}

func isFlowColumn(cell string) bool { return strings.EqualFold(cell, keyFlow) }

// noFlowColumn shows what is likeliest to be meant as the header, among a file's first lines:
// one that names a key, or else any with several cells above the first address.
func noFlowColumn(path, text string, checkKey func(string) error) error {
	const searchedLines = 50
	isKey := func(cell string) bool { return checkKey(cell) == nil }
	lines := strings.SplitN(text, "\n", searchedLines+1)
	for _, wanted := range []func(string) bool{isKey, func(string) bool { return true }} {
		for i, line := range lines[:min(len(lines), searchedLines)] {
			if slices.ContainsFunc(strings.FieldsFunc(line, addrlist.IsSeparator), addrlist.IsPrefix) {
				break
			}
			at := input.Place{File: path, Line: i + 1}
			if cells, _ := findCells(line, wanted); cells != nil {
				return at.Wrap(input.Errorf("the header has no flow column, only %s: "+
					"give the name flow to the column of addresses or flows, or name it in the columns of overrides-file",
					input.Quote(strings.Join(cells, ", "))))
			}
			if isFlowColumn(strings.TrimFunc(line, addrlist.IsSeparator)) {
				return at.Wrap(input.Errorf("the header has only a flow column: " +
					"add one that says what the flows get, such as rate or block"))
			}
		}
	}
	return input.Errorf("%s has no header: start it with a line that names the flow column and the others, such as flow,rate",
		input.Place{File: path})
}

func newRows(text string, separator rune) *csv.Reader {
	rows := csv.NewReader(strings.NewReader(text))
	rows.Comma, rows.Comment = separator, '#'
	rows.FieldsPerRecord, rows.ReuseRecord = -1, true
	rows.TrimLeadingSpace = separator != '\t' // or empty cells would vanish
	return rows
}

// newExportRows knows no comments, as an account's number may well start with #.
func newExportRows(text string, separator rune) *csv.Reader {
	rows := newRows(text, separator)
	rows.Comment = 0
	return rows
}

func trimCells(cells []string) (allEmpty bool) {
	allEmpty = true
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
		allEmpty = allEmpty && cells[i] == ""
	}
	return allEmpty
}

// A Row is a record of a sheet.
type Row struct {
	// Cells are trimmed, and hold until the next row is read.
	Cells []string
	At    input.Place
	// Text is the row as it stands in the file.
	Text string
}

// EachRow calls use with every row that is not empty, comments included.
func (s *Sheet) EachRow(use func(Row) error) error {
	offset := int(s.rows.InputOffset())
	at := input.Place{File: s.path, Line: s.linesAbove + 1 + strings.Count(s.text[:offset], "\n")}
	for offset < len(s.text) {
		line, _, _ := strings.Cut(s.text[offset:], "\n")
		next := Row{At: at, Text: line}
		size := len(line) + 1
		if line == "" || line[0] == '#' && !s.IsExport {
			// The CSV reader passes over these lines, so that a comment may hold a stray quote.
			next.Cells = s.splitLine(line)
			if input.IsErrorValue(next.Cells[0]) {
				// This is a row, so its quotes count.
				var err error
				if next.Cells, err = newExportRows(line, s.rows.Comma).Read(); err != nil {
					return at.Wrap(quoteError(err))
				}
			}
		} else {
			var err error
			if next.Cells, err = s.rows.Read(); err != nil {
				return at.Wrap(quoteError(err))
			}
			size = int(s.rows.InputOffset()) - offset
			next.Text = strings.TrimSuffix(s.text[offset:offset+size], "\n")
			if len(next.Text) == size {
				if err := s.checkUnended(next); err != nil {
					return at.Wrap(err)
				}
			}
		}
		if !trimCells(next.Cells) {
			if err := use(next); err != nil {
				return at.Wrap(err)
			}
		}
		offset, at.Line = offset+size, at.Line+1+strings.Count(next.Text, "\n")
	}
	return nil
}

// splitLine parts a line at every separator, for lines whose quotes cannot be trusted.
func (s *Sheet) splitLine(line string) []string {
	cells := strings.Split(line, string(s.rows.Comma))
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
		if strings.Count(cell, `"`) == 2 {
			cells[i] = strings.Trim(cells[i], `"`)
		}
	}
	return cells
}

func quoteError(err error) error {
	cause := "a quoted cell does not end where its closing quote is, or has none"
	if errors.Is(err, csv.ErrBareQuote) {
		cause = "a cell has a quote inside it"
	}
	return input.Errorf("%s: put quotes around a whole cell, and double those inside it", cause)
}

// noteColumns are for people, and are not read.
var noteColumns = []string{"comment", "description", "note", "remark"}

func (s *Sheet) readHeader(checkKey func(string) error) error {
	at := input.Place{File: s.path, Line: s.linesAbove + 1}
	cells, err := s.rows.Read()
	if err != nil {
		return at.Wrap(quoteError(err))
	}
	trimCells(cells)
	for _, cell := range cells {
		name := strings.ToLower(cell)
		isKey := false
		switch {
		case input.IsErrorValue(cell):
			return at.Wrap(input.ErrorValue(cell))
		case name == "", slices.Contains(noteColumns, strings.TrimSuffix(name, "s")), name[0] == '#':
		case slices.Contains(s.Header, name):
			return at.Wrap(input.Errorf("there are two %s columns: remove one", name))
		case name != keyFlow:
			isKey = true
			if err := checkKey(cell); err != nil {
				return at.Wrap(input.Errorf("%w (a column is skipped if its name starts with #)", err))
			}
		}
		s.Header, s.IsKey = append(s.Header, name), append(s.IsKey, isKey)
	}
	return nil
}

// HasFlowCell reports whether a row has any text in a column of flows.
func (s *Sheet) HasFlowCell(cells []string) bool {
	for i, name := range s.Header[:min(len(cells), len(s.Header))] {
		if name == keyFlow && cells[i] != "" {
			return true
		}
	}
	return false
}
