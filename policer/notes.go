package policer

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
)

// skips counts the parts of one kind that a file holds and that are not read.
type skips struct {
	count   uint64
	firstAt place
	first   string
}

// add counts a text, unless it is empty.
func (s *skips) add(at place, text string) {
	if text == "" {
		return
	}
	if s.count++; s.count == 1 {
		s.firstAt, s.first = at, text
	}
}

func (rd *reader) notef(format string, args ...any) {
	if rd.note != nil {
		rd.note(fmt.Sprintf(format, args...))
	}
}

// noteSkips gives one note for all that was skipped, if anything was.
func (rd *reader) noteSkips(s skips, what, noun, advice string) {
	if s.count > 0 {
		rd.notef("%s: skipped %s %s, first on line %d: %s; %s",
			place{file: s.firstAt.file}, what, figures.Counted(s.count, noun), s.firstAt.line, quote(s.first), advice)
	}
}

// unmapRule is [Rule.unmapOverrides], with a note of the overrides that it drops.
func (rd *reader) unmapRule(r *Rule, from *origin) {
	if dropped := r.unmapOverrides(from); len(dropped) > 0 {
		rd.notef("rule %s: skipped %s with an IPv4-mapped address, first %s, which repeats %s",
			quote(r.Name), figures.Counted(uint64(len(dropped)), "overridden flow"), dropped[0], r.unmapFlow(dropped[0]))
	}
}

// noteUnseen tells of the overrides that a changed rule keeps, although its match leaves their flows out.
func (rd *reader) noteUnseen(r *Rule) {
	if rd.note == nil {
		return
	}
	if unseen := r.unseenFlows(); len(unseen) > 0 {
		rd.notef("rule %s never sees %s, first %s; such an override does nothing until the match takes its flow in",
			quote(r.Name), figures.Counted(uint64(len(unseen)), "overridden flow"), unseen[0])
	}
}
