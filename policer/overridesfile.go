package policer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/sheet"
	"github.com/weir/weir/internal/text/figures"
)

// addOverridesFile gives the rule an override for each row of a CSV file.
func (rd *reader) addOverridesFile(r *Rule, from *origin, x *export) error {
	path := rd.resolve(x.path)
	text, err := rd.files.Read(path)
	if err != nil {
		return err
	}
	s, err := x.open(path, text)
	if err != nil {
		return err
	}
	// Room for all rows is made once: growing by steps would copy a large export many times.
	const shortRowBytes = 16
	room := min(strings.Count(text, "\n"), len(text)/shortRowBytes, maxOverrides)
	rows := rowReader{reader: rd, sheet: s, export: x, rule: r, columns: make([]*key, len(s.Header))}
	for i, name := range s.Header {
		if s.IsKey[i] {
			rows.columns[i], _ = findOverrideKey(name)
		}
	}
	if err := s.CheckTitles(rows.isRow); err != nil {
		return err
	}
	err = s.EachRow(func(next sheet.Row) error {
		o, err := rows.read(next)
		if err == nil && len(o.Flows) > 0 {
			r.Overrides, from.overrides = append(slices.Grow(r.Overrides, room), *o), append(slices.Grow(from.overrides, room), next.At)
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
	sheet  *sheet.Sheet
	export *export
	rule   *Rule
	// columns has the key of each column. It is nil for the flows and for notes.
	columns []*key

	override                   Override
	withFlows                  int
	hidden, flowless, rateless input.Skips
}

// read returns a row's override, which holds until the next call. It has no flows if the row gives none.
func (rr *rowReader) read(next sheet.Row) (*Override, error) {
	s, o := rr.sheet, &rr.override
	*o = Override{}
	isComment := strings.HasPrefix(next.Cells[0], "#") && !input.IsErrorValue(next.Cells[0])
	if s.IsExport && !s.HasFlowCell(next.Cells) {
		// An export may list accounts that have no device yet, and end with a line of sums.
		if !isComment {
			rr.flowless.Add(next.At, next.Text)
		}
		return o, s.CheckQuotes(next, rr.namesFlow, rr.isRow)
	}
	if isComment && (!s.IsExport || s.Header[0] == keyFlow) {
		// A note like "#4711 abuse" in the first column looks the same as a row that is commented out.
		if s.Header[0] != keyFlow && s.LooksLikeRow(next.Cells, rr.namesFlow) {
			rr.hidden.Add(next.At, next.Text)
		}
		return o, nil
	}
	if err := cmp.Or(s.CheckQuotes(next, rr.namesFlow, rr.isRow), s.CheckCells(next.Cells)); err != nil {
		return o, err
	}
	if err := rr.readCells(rr.reader, next.Cells, o); err != nil {
		return o, err
	}
	rr.withFlows++
	if s.IsExport || rr.export.unit != "" {
		if o.Rate == (Rate{}) && !o.Exempt && !o.Block && slices.Contains(s.Header, keyRate) {
			rr.rateless.Add(next.At, next.Text)
		}
		if !o.limits() && !o.Exempt && !o.Block {
			// An export lists every account, also those that have just the rule's terms.
			o.Flows = nil
		}
	}
	return o, nil
}

func (rr *rowReader) noteAll() {
	rr.note.Skipped(rr.sheet.Titles, "text above the header on", "line", "put # before a title")
	rr.note.Skipped(rr.hidden, "the flows of", "comment row", "to have a row read, do not start it with #")
	rr.note.Skipped(rr.flowless, "for lack of a flow", "row", "a row is read only if it has an address")
	rr.note.Skipped(rr.sheet.Quoted, "what looks like a row inside a quoted cell on", "line", "if it is one, close the quote above it")
	if s := rr.rateless; s.Count > 0 {
		rr.note.Printf("%s: the rate is empty in %s, first on line %d: %s; such a row gets the rule's rate, %s",
			input.Place{File: s.FirstAt.File}, figures.Counted(s.Count, "row"), s.FirstAt.Line, input.Quote(s.First), rr.rule.ceiling())
	}
}

// isRow reports whether the cells would make an override.
func (rr *rowReader) isRow(cells []string) bool {
	var o Override
	err := rr.readCells(Parser{}.newReader(""), cells[:min(len(cells), len(rr.sheet.Header))], &o)
	return err == nil && (o.limits() || o.Exempt || o.Block)
}

// readCells counts the flows against the limits of rd.
func (rr *rowReader) readCells(rd *reader, cells []string, o *Override) error {
	s := rr.sheet
	for i, cell := range cells {
		var err error
		switch {
		case cell == "":
		case rr.columns[i] != nil:
			if unit := rr.export.unit; unit != "" && (s.Header[i] == keyRate || s.Header[i] == keyGuarantee) {
				cell = sheet.WithUnit(cell, unit)
			}
			err = rd.addToOverride(o, rr.columns[i], cell)
		case s.Header[i] == keyFlow:
			err = rd.addFlows(rr.rule, o, cell)
		}
		if err != nil {
			return err
		}
	}
	return rr.rule.checkHasFlows(o)
}

// namesFlow reports whether a cell has a flow of the rule.
func (rr *rowReader) namesFlow(cell string) bool {
	return slices.ContainsFunc(splitFlows(cell, rr.rule.Per), func(name string) bool {
		// A name with several fields may have been split at its commas.
		_, whole := rr.rule.ParseFlow(name)
		_, part := parseFlowName(strings.TrimPrefix(name, `"`), 0)
		return whole == nil || part == nil
	})
}
