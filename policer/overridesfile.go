package policer

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/sheet"
	"github.com/weir/weir/internal/text/figures"
)

const keyFlow = "flow"

var overridesFile = &fileKind{
	Kind: sheet.Kind{
		Subject: keyFlow, Holds: "addresses or flows", FileKey: keyOverridesFile, Example: keyRate, HasAddresses: true,
		CheckKey: func(name string) error {
			_, err := findKey(name, (*key).ofOverride, keyFlow)
			return err
		},
	},
	columns: "{flow: [IPv4, IPv6], rate: Download}", needs: "an address", newParser: newOverrideRows,
}

// overrideRows turns a sheet's rows into overrides.
type overrideRows struct {
	*csvFile
	rule *Rule
	from *origin
	// columns has the key of each column. It is nil for the flows and for notes.
	columns []*key
	// room is made once for all rows: growing by steps would copy a large export many times.
	room int
	// override is the row at hand, kept here to spare each row an allocation.
	override Override
	rateless input.Skips
}

func newOverrideRows(f *csvFile, r *Rule, from *origin, rows int) rowParser {
	rr := &overrideRows{csvFile: f, rule: r, from: from, columns: make([]*key, len(f.sheet.Header)), room: min(rows, maxOverrides)}
	for i, name := range f.sheet.Header {
		if f.sheet.IsKey[i] {
			rr.columns[i], _ = findOverrideKey(name)
		}
	}
	return rr
}

func (rr *overrideRows) add(row sheet.Row) error {
	s, o := rr.sheet, &rr.override
	*o = Override{}
	if err := rr.readCells(rr.reader, row.Cells, o); err != nil {
		return err
	}
	if s.IsExport || rr.export.unit != "" {
		if o.Rate == (Rate{}) && !o.Exempt && !o.Block && slices.Contains(s.Header, keyRate) {
			rr.rateless.Add(row.At, row.Text)
		}
		if !o.limits() && !o.Exempt && !o.Block {
			// An export lists every account, also those that have just the rule's terms.
			return nil
		}
	}
	rr.rule.Overrides = append(slices.Grow(rr.rule.Overrides, rr.room), *o)
	rr.from.overrides = append(slices.Grow(rr.from.overrides, rr.room), row.At)
	rr.room = 0
	return nil
}

func (rr *overrideRows) finish() {
	if s := rr.rateless; s.Count > 0 {
		rr.note.Printf("%s: the rate is empty in %s, first on line %d: %s; such a row gets the rule's rate, %s",
			input.Place{File: s.FirstAt.File}, figures.Counted(s.Count, "row"), s.FirstAt.Line, input.Quote(s.First), rr.rule.ceiling())
	}
}

// isRow reports whether the cells would make an override.
func (rr *overrideRows) isRow(cells []string) bool {
	var o Override
	err := rr.readCells(Parser{}.newReader(""), cells[:min(len(cells), len(rr.sheet.Header))], &o)
	return err == nil && (o.limits() || o.Exempt || o.Block)
}

// readCells counts the flows against the limits of rd.
func (rr *overrideRows) readCells(rd *reader, cells []string, o *Override) error {
	s := rr.sheet
	for i, cell := range cells {
		var err error
		switch {
		case cell == "":
		case rr.columns[i] != nil:
			err = rd.addToOverride(o, rr.columns[i], rr.export.withUnit(s.Header[i], cell))
		case s.Header[i] == keyFlow:
			err = rd.addFlows(rr.rule, o, cell)
		}
		if err != nil {
			return err
		}
	}
	return rr.rule.checkHasFlows(o)
}

// isSubject reports whether a cell has a flow of the rule.
func (rr *overrideRows) isSubject(cell string) bool {
	return slices.ContainsFunc(splitFlows(cell, rr.rule.Per), func(name string) bool {
		// A name with several fields may have been split at its commas.
		_, whole := rr.rule.ParseFlow(name)
		_, part := parseFlowName(strings.TrimPrefix(name, `"`), 0)
		return whole == nil || part == nil
	})
}
