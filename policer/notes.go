package policer

import (
	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/text/figures"
)

// unmapRule is [Rule.unmapOverrides], with a note of the overrides that it drops.
func (rd *reader) unmapRule(r *Rule, from *origin) {
	if dropped := r.unmapOverrides(from); len(dropped) > 0 {
		rd.note.Printf("rule %s: skipped %s with an IPv4-mapped address, first %s, which repeats %s",
			input.Quote(r.Name), figures.Counted(uint64(len(dropped)), "overridden flow"), dropped[0], r.unmapFlow(dropped[0]))
	}
}

// noteUnseen tells of the overrides that a changed rule keeps, although its match leaves their flows out.
func (rd *reader) noteUnseen(r *Rule) {
	if rd.note == nil {
		return
	}
	if unseen := r.unseenFlows(); len(unseen) > 0 {
		rd.note.Printf("rule %s never sees %s, first %s; such an override does nothing until the match takes its flow in",
			input.Quote(r.Name), figures.Counted(uint64(len(unseen)), "overridden flow"), unseen[0])
	}
}
