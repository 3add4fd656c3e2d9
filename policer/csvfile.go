package policer

import (
	"cmp"
	"strings"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/sheet"
)

// A rowParser gives a rule what the rows of one file stand for.
type rowParser interface {
	add(row sheet.Row) error
	// isRow reports whether add would take the cells, and isSubject whether one would do in the subject's column.
	isRow(cells []string) bool
	isSubject(cell string) bool
	// finish follows the last row.
	finish()
}

// A csvFile is a file of overrides or pools that is being read. It keeps count of what the user should hear of.
type csvFile struct {
	*reader
	sheet  *sheet.Sheet
	export *export
	parser rowParser

	rowCount            int
	hidden, subjectless input.Skips
}

// addFile gives the rule an override or a pool for each row of a CSV file.
func (rd *reader) addFile(r *Rule, from *origin, x *export) error {
	path := rd.resolve(x.path)
	text, err := rd.files.Read(path)
	if err != nil {
		return err
	}
	s, err := x.open(path, text)
	if err != nil {
		return err
	}
	const shortRowBytes = 16
	f := &csvFile{reader: rd, sheet: s, export: x}
	f.parser = x.kind.newParser(f, r, from, min(strings.Count(text, "\n"), len(text)/shortRowBytes))
	if err := s.CheckTitles(f.parser.isRow); err != nil {
		return err
	}
	if err := s.EachRow(f.read); err != nil {
		return err
	}
	f.noteSkipped()
	f.parser.finish()
	if !x.hasMinRows {
		rd.reportRows(path, f.rowCount)
	}
	return x.checkRowCount(path, f.rowCount)
}

func (f *csvFile) read(row sheet.Row) error {
	s, p := f.sheet, f.parser
	isComment := strings.HasPrefix(row.Cells[0], "#") && !input.IsErrorValue(row.Cells[0])
	switch {
	case s.IsExport && !s.HasSubject(row.Cells):
		// An export may list accounts that have no device yet, and end with a line of sums.
		if !isComment {
			f.subjectless.Add(row.At, row.Text)
		}
		return s.CheckQuotes(row, p.isSubject, p.isRow)
	case isComment && !s.IsExport:
		// A note like "#4711 abuse" in the first column looks the same as a row that is commented out.
		if s.Header[0] != s.Subject && s.LooksLikeRow(row.Cells, p.isSubject) {
			f.hidden.Add(row.At, row.Text)
		}
		return nil
	case isComment && s.Header[0] == s.Subject && !p.isRow(row.Cells):
		return nil
	}
	if err := cmp.Or(s.CheckQuotes(row, p.isSubject, p.isRow), s.CheckCells(row.Cells)); err != nil {
		return err
	}
	f.rowCount++
	return p.add(row)
}

func (f *csvFile) noteSkipped() {
	s := f.sheet
	f.note.Skipped(s.Titles, "text above the header on", "line", "put # before a title")
	f.note.Skipped(f.hidden, "the "+s.Subject+"s of", "comment row", "to have a row read, do not start it with #")
	f.note.Skipped(f.subjectless, "for lack of a "+s.Subject, "row", "a row is read only if it has "+f.export.kind.needs)
	f.note.Skipped(s.Quoted, "what looks like a row inside a quoted cell on", "line", "if it is one, close the quote above it")
}
