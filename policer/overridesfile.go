package policer

import (
	"regexp"
	"slices"
	"strings"
)

// addOverridesFile gives the rule an override for each row of a CSV file.
func (rd *reader) addOverridesFile(r *Rule, from *origin, x *export) error {
	path := rd.resolve(x.path)
	text, err := rd.readFile(path)
	if err != nil {
		return err
	}
	s, err := x.openSheet(path, text)
	if err != nil {
		return err
	}
	// Room for all rows is made once: growing by steps would copy a large export many times.
	const shortRowBytes = 16
	room := min(strings.Count(text, "\n"), len(text)/shortRowBytes, maxOverrides)
	var hidden, flowless skips
	rowsBefore := len(r.Overrides)
	err = s.eachRow(func(next row) error {
		isComment := strings.HasPrefix(next.cells[0], "#") && !isErrorValue(next.cells[0])
		if s.isExport && !s.hasFlowCell(next.cells) {
			// An export may list accounts that have no device yet, and end with a line of sums.
			if !isComment {
				flowless.add(next.at, next.text)
			}
			return s.checkQuotes(r, next)
		}
		if isComment && (!s.isExport || s.header[0] == keyFlow) {
			// A note like "#4711 abuse" in the first column looks the same as a row that is commented out.
			if s.header[0] != keyFlow && s.namesFlow(r, next.cells) {
				hidden.add(next.at, next.text)
			}
			return nil
		}
		r.Overrides, from.overrides = append(slices.Grow(r.Overrides, room), Override{}), append(slices.Grow(from.overrides, room), next.at)
		room = 0
		return rd.readRow(s, x, next, r, &r.Overrides[len(r.Overrides)-1])
	})
	if err != nil {
		return err
	}
	rd.noteSkips(s.titles, "text above the header on", "line", "put # before a title")
	rd.noteSkips(hidden, "the flows of", "comment row", "to have a row read, do not start it with #")
	rd.noteSkips(flowless, "for lack of a flow", "row", "a row is read only if it has an address")
	return x.checkRowCount(path, len(r.Overrides)-rowsBefore)
}

func (s *sheet) hasFlowCell(cells []string) bool {
	for i, name := range s.header[:min(len(cells), len(s.header))] {
		if name == keyFlow && cells[i] != "" {
			return true
		}
	}
	return false
}

// namesFlow reports whether cells look like a row: there are several, with a flow in its column.
func (s *sheet) namesFlow(r *Rule, cells []string) bool {
	var names []string
	for i, cell := range cells[:min(len(cells), len(s.header))] {
		if s.header[i] == keyFlow && len(cells) > 1 {
			names = append(names, splitFlows(cell, r.Per)...)
		}
	}
	return slices.ContainsFunc(names, func(name string) bool {
		// A name with several fields may have been split at its commas.
		_, whole := r.ParseFlow(name)
		_, part := parseFlowName(strings.TrimPrefix(name, `"`), 0)
		return whole == nil || part == nil
	})
}

// mayHaveThousands finds a number like 1.000. Spreadsheets that do not part cells by commas
// often keep the comma for decimals, and group thousands by points.
var mayHaveThousands = regexp.MustCompile(`(?:^|[^\d.])([1-9]\d{0,2})\.(\d{3})(?:\D|$)`)

func (s *sheet) checkRow(r *Rule, next row) error {
	if err := s.checkQuotes(r, next); err != nil {
		return err
	}
	for i, cell := range next.cells {
		switch {
		case cell == "", i < len(s.header) && s.header[i] == unreadColumn:
		case isErrorValue(cell):
			return errorValue(cell)
		case i >= len(s.header) || s.header[i] == "":
			return invalidf("%s stands in a column without a header: name the column, or put quotes around a value that holds %q", quote(cell), s.rows.Comma)
		case s.rows.Comma != ',' && (s.header[i] == keyRate || s.header[i] == keyGuarantee || s.header[i] == "burst") && strings.Contains(cell, "."):
			if number := mayHaveThousands.FindStringSubmatch(cell); number != nil {
				return invalidf("%s: %s is ambiguous in a file that is parted by %q: write %s%s if the point marks thousands, or %[4]s.%[5]s0 for decimals",
					s.header[i], quote(cell), s.rows.Comma, number[1], number[2])
			}
		}
	}
	return nil
}

// checkQuotes refuses a quote that was left open, and that one in a later row closes.
func (s *sheet) checkQuotes(r *Rule, next row) error {
	for i, cell := range next.cells[:min(len(next.cells), len(s.header))] {
		if s.header[i] != keyFlow && strings.Contains(cell, "\n") && s.holdsSeveralRows(r, next.text) {
			return invalidf("a quote opens a cell here that swallows the rows up to line %d: close it, and double the quotes inside a cell", next.at.line+strings.Count(next.text, "\n"))
		}
	}
	return nil
}

// holdsSeveralRows tells a quote that was left open from a note of several lines.
func (s *sheet) holdsSeveralRows(r *Rule, text string) bool {
	rows := 0
	for line := range strings.Lines(text) {
		if s.namesFlow(r, s.splitLine(line)) {
			rows++
		}
	}
	return rows > 1
}

func (rd *reader) readRow(s *sheet, x *export, next row, r *Rule, o *Override) error {
	if err := s.checkRow(r, next); err != nil {
		return err
	}
	for i, cell := range next.cells {
		var err error
		switch {
		case cell == "":
		case s.columns[i] != nil:
			err = rd.addToOverride(o, s.columns[i], x.withUnit(s.columns[i], cell))
		case s.header[i] == keyFlow:
			err = rd.addFlows(r, o, cell)
		}
		if err != nil {
			return err
		}
	}
	return r.checkHasFlows(o)
}
