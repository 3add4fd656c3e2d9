package input

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
)

// Skips counts the parts of one kind that a file holds and that are not read.
type Skips struct {
	Count   uint64
	FirstAt Place
	First   string
}

// Add counts a text, unless it is empty.
func (s *Skips) Add(at Place, text string) {
	if text == "" {
		return
	}
	if s.Count == 0 {
		s.FirstAt, s.First = at, text
	}
	s.Count++
}

// Notes is told what the user should know of input that is no error. It may be nil.
type Notes func(note string)

// Printf gives a note.
func (n Notes) Printf(format string, args ...any) {
	if n != nil {
		n(fmt.Sprintf(format, args...))
	}
}

// Skipped gives one note for all that was skipped, if anything was.
func (n Notes) Skipped(s Skips, what, noun, advice string) {
	if s.Count > 0 {
		n.Printf("%s: skipped %s %s, first on line %d: %s; %s",
			Place{File: s.FirstAt.File}, what, figures.Counted(s.Count, noun), s.FirstAt.Line, Quote(s.First), advice)
	}
}
