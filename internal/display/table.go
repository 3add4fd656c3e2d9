package display

import (
	"strings"
	"unicode/utf8"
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

// Add appends a row, which may have fewer cells than the header.
func (t *Table) Add(cells ...string) { t.rows = append(t.rows, cells) }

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
			if i < t.names {
				cells[i] = cell + padding
			} else {
				cells[i] = padding + cell
			}
		}
		text.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	}
	return text.String()
}
