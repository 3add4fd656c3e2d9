package figures

import (
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/text/terminal"
)

// A Table lines up rows of text under a header. Unlike text/tabwriter it aligns names
// left and figures right in the same table.
type Table struct {
	names int
	rows  [][]string
}

// NewTable returns a table whose first columns, so many as names says, are aligned left.
func NewTable(names int, header ...string) *Table {
	return &Table{names: names, rows: [][]string{header}}
}

// Add appends a row, which may have fewer cells than the header. Control characters are escaped.
func (t *Table) Add(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = terminal.Escape(cell)
	}
	t.rows = append(t.rows, row)
}

// String returns the lines of the table, each ended by a newline.
func (t *Table) String() string {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for _, row := range t.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			if t.IsName(i) {
				cells[i] = cell + padding
			} else {
				cells[i] = padding + cell
			}
		}
		text.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	}
	return text.String()
}

// Header returns the first row, for those who lay the table out in another way.
func (t *Table) Header() []string { return t.rows[0] }

// Rows returns the rows under the header.
func (t *Table) Rows() [][]string { return t.rows[1:] }

// IsName reports whether a column is aligned left.
func (t *Table) IsName(column int) bool { return column < t.names }
