package policer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
	"github.com/weir/weir/internal/text/figures"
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
	rows := rowReader{reader: rd, sheet: s, export: x, rule: r}
	if err := rows.checkTitles(text[:len(text)-len(s.text)]); err != nil {
		return err
	}
	err = s.eachRow(func(next row) error {
		o, err := rows.read(next)
		if err == nil && len(o.Flows) > 0 {
			r.Overrides, from.overrides = append(slices.Grow(r.Overrides, room), *o), append(slices.Grow(from.overrides, room), next.at)
			room = 0
		}
		return err
	})
	if err != nil {
		return err
	}
	rows.noteAll()
	if !x.hasMinRows {
		rd.reportRows(path, rows.withFlows)
	}
	return x.checkRowCount(path, rows.withFlows)
}

// A rowReader turns a sheet's rows into overrides, and keeps count of what the user should hear of.
type rowReader struct {
	*reader
	sheet  *sheet
	export *export
	rule   *Rule

	override                           Override
	withFlows                          int
	hidden, flowless, quoted, rateless input.Skips
}

// read returns a row's override, which holds until the next call. It has no flows if the row gives none.
func (rr *rowReader) read(next row) (*Override, error) {
	s, o := rr.sheet, &rr.override
	*o = Override{}
	isComment := strings.HasPrefix(next.cells[0], "#") && !input.IsErrorValue(next.cells[0])
	if s.isExport && !s.hasFlowCell(next.cells) {
		// An export may list accounts that have no device yet, and end with a line of sums.
		if !isComment {
			rr.flowless.Add(next.at, next.text)
		}
		return o, rr.checkQuotes(next)
	}
	if isComment && (!s.isExport || s.header[0] == keyFlow) {
		// A note like "#4711 abuse" in the first column looks the same as a row that is commented out.
		if s.header[0] != keyFlow && s.namesFlow(rr.rule, next.cells) {
			rr.hidden.Add(next.at, next.text)
		}
		return o, nil
	}
	if err := cmp.Or(rr.checkQuotes(next), s.checkCells(next.cells)); err != nil {
		return o, err
	}
	if err := rr.readCells(rr.reader, next.cells, o); err != nil {
		return o, err
	}
	rr.withFlows++
	if s.isExport || rr.export.unit != "" {
		if o.Rate == (Rate{}) && !o.Exempt && !o.Block && slices.Contains(s.header, keyRate) {
			rr.rateless.Add(next.at, next.text)
		}
		if !o.limits() && !o.Exempt && !o.Block {
			// An export lists every account, also those that have just the rule's terms.
			o.Flows = nil
		}
	}
	return o, nil
}

func (rr *rowReader) noteAll() {
	rr.note.Skipped(rr.sheet.titles, "text above the header on", "line", "put # before a title")
	rr.note.Skipped(rr.hidden, "the flows of", "comment row", "to have a row read, do not start it with #")
	rr.note.Skipped(rr.flowless, "for lack of a flow", "row", "a row is read only if it has an address")
	rr.note.Skipped(rr.quoted, "what looks like a row inside a quoted cell on", "line", "if it is one, close the quote above it")
	if s := rr.rateless; s.Count > 0 {
		rr.note.Printf("%s: the rate is empty in %s, first on line %d: %s; such a row gets the rule's rate, %s",
			input.Place{File: s.FirstAt.File}, figures.Counted(s.Count, "row"), s.FirstAt.Line, input.Quote(s.First), rr.rule.ceiling())
	}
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

var numberWithUnit = regexp.MustCompile(`([\d.]+)\s*(\pL*)`)

// checkThousands refuses a number like 1.000. Spreadsheets that do not part cells by commas often keep the
// comma for decimals, and group thousands by points. In seconds or longer times the point is a decimal one:
// 1.250s is how milliseconds are written.
func (s *sheet) checkThousands(key, cell string) error {
	for _, found := range numberWithUnit.FindAllStringSubmatch(cell, -1) {
		whole, fraction, _ := strings.Cut(found[1], ".")
		if length, isTime := quantity.TimeUnit(found[2]); isTime && length >= time.Second {
			continue
		}
		if len(fraction) == 3 && len(whole) >= 1 && len(whole) <= 3 && whole[0] != '0' {
			return input.Errorf("%s: %s is ambiguous in a file that is parted by %q: "+
				"write %s%s if the point marks thousands, or %[4]s.%[5]s0 for decimals",
				key, input.Quote(cell), s.rows.Comma, whole, fraction)
		}
	}
	return nil
}

func (s *sheet) checkCells(cells []string) error {
	for i, cell := range cells {
		switch {
		case cell == "":
		case i >= len(s.header) || s.header[i] == "":
			return input.Errorf("%s stands in a column without a header: name the column, or put quotes around a value that holds %q",
				input.Quote(cell), s.rows.Comma)
		case s.columns[i] == nil && s.header[i] != keyFlow:
		case input.IsErrorValue(cell):
			return input.ErrorValue(cell)
		case s.rows.Comma != ',' && strings.Contains(cell, ".") && slices.Contains([]string{keyRate, keyGuarantee, "burst"}, s.header[i]):
			if err := s.checkThousands(s.header[i], cell); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkTitles refuses rows above the header, where sorting a whole sheet puts them.
func (rr *rowReader) checkTitles(above string) error {
	at := input.Place{File: rr.sheet.path}
	for line := range strings.Lines(above) {
		at.Line++
		cells, err := newRows(line, rr.sheet.rows.Comma).Read()
		if err == nil && !trimCells(cells) && rr.isRow(cells) {
			return at.Wrap(input.Errorf("this row stands above the header, which is on line %d: move the header to the top",
				rr.sheet.linesAbove+1))
		}
	}
	return nil
}

// checkQuotes looks into a cell of several lines. That is a note, or else its quote was left open
// and one in a later row closes it. One line like a row may be either, and several whole rows are no note.
func (rr *rowReader) checkQuotes(next row) error {
	s := rr.sheet
	first, below, isLong := strings.Cut(next.text, "\n")
	if !isLong {
		return nil
	}
	inOtherColumn := false
	for i, cell := range next.cells[:min(len(next.cells), len(s.header))] {
		inOtherColumn = inOtherColumn || s.header[i] != keyFlow && strings.Contains(cell, "\n")
	}
	// The row's own flow stands on one of its lines.
	at, rows, isOwnSeen := next.at, 0, s.namesFlow(rr.rule, s.splitLine(first)) || !s.hasFlowCell(next.cells)
	for line := range strings.Lines(below) {
		at.Line++
		cells := s.splitLine(strings.ReplaceAll(line, `"`, ""))
		switch {
		case !inOtherColumn, !s.namesFlow(rr.rule, cells):
		case !isOwnSeen:
			isOwnSeen = true
		default:
			rr.quoted.Add(at, strings.TrimSpace(line))
			if rr.isRow(cells) {
				rows++
			}
		}
	}
	if rows > 1 {
		return input.Errorf("a quote opens a cell here that swallows the rows up to line %d: close it, and double the quotes inside a cell",
			at.Line)
	}
	return nil
}

// isRow reports whether the cells would make an override.
func (rr *rowReader) isRow(cells []string) bool {
	var o Override
	err := rr.readCells(Parser{}.newReader(""), cells[:min(len(cells), len(rr.sheet.header))], &o)
	return err == nil && (o.limits() || o.Exempt || o.Block)
}

// readCells counts the flows against the limits of rd.
func (rr *rowReader) readCells(rd *reader, cells []string, o *Override) error {
	s := rr.sheet
	for i, cell := range cells {
		var err error
		switch {
		case cell == "":
		case s.columns[i] != nil:
			err = rd.addToOverride(o, s.columns[i], rr.export.withUnit(s.columns[i], cell))
		case s.header[i] == keyFlow:
			err = rd.addFlows(rr.rule, o, cell)
		}
		if err != nil {
			return err
		}
	}
	return rr.rule.checkHasFlows(o)
}
