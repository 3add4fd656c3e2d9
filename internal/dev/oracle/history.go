package oracle

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A period is a limit, and when it came into force.
type period struct {
	limit limit
	since time.Time
}

// A history is the limits that a rule or an override has had, oldest first.
type history []period

// with returns the history after a change. The manual says that it holds 16 limits.
func (h history) with(l limit, now time.Time) history {
	if len(h) > 0 && h[len(h)-1].limit.equal(l) {
		return h
	}
	return append(slices.Clone(h[max(len(h)-15, 0):]), period{l, now})
}

// from returns the limit that held at a time, and those after it.
func (h history) from(t time.Time) history {
	for len(h) > 1 && !h[1].since.After(t) {
		h = h[1:]
	}
	return h
}

// A place is what stays the same when an override changes.
type place struct {
	flow  policer.Flow
	group string
	timed bool
}

func placeOf(o policer.Override, f policer.Flow) place { return place{f, o.Group, !o.Until.IsZero()} }

type pastRow struct {
	history history
	until   time.Time
}

func (row pastRow) isOver(now time.Time) bool { return !row.until.IsZero() && !now.Before(row.until) }

// A past is what a rule remembers of its changes.
type past struct {
	own  history
	rows map[place]pastRow
	// ended holds when a change last took away the limit of a flow or prefix.
	ended map[policer.Flow]time.Time
}

func (r *rule) noteChange(now time.Time) {
	if r.Exempt || r.Block {
		r.past = past{}
		return
	}
	old := r.past
	r.past = past{old.own.with(limitOf(r.Rule, policer.Override{}), now), map[place]pastRow{}, map[policer.Flow]time.Time{}}
	maps.Copy(r.past.ended, old.ended)
	for _, o := range r.Overrides {
		for _, f := range o.Flows {
			if !hasLimit(o, f) {
				continue
			}
			row := old.rows[placeOf(o, f)]
			if o.Group == "" && row.isOver(now) {
				row.history = nil
			}
			r.past.rows[placeOf(o, f)] = pastRow{row.history.with(limitOf(r.Rule, o), now), o.Until}
		}
	}
	for at, was := range old.rows {
		switch row, stays := r.past.rows[at]; {
		case at.group != "":
		case was.isOver(now):
			r.past.ended[at.flow] = latest(r.past.ended[at.flow], was.until)
		case !stays || row.isOver(now):
			r.past.ended[at.flow] = now
		}
	}
}

// endedFor returns when a group's timed limit last ended.
func (p past) endedFor(group policer.Flow, now time.Time) time.Time {
	if row := p.rows[place{flow: group, timed: true}]; row.isOver(now) {
		return latest(p.ended[group], row.until)
	}
	return p.ended[group]
}

// endedWithin returns when a prefix of the key, at least as long as the winner, last stopped limiting it.
func (p past) endedWithin(winner, key policer.Flow, now time.Time) (ended time.Time) {
	note := func(f policer.Flow, t time.Time) {
		if covers(f, key) && cmp.Or(f.Src.Bits()-winner.Src.Bits(), f.Dst.Bits()-winner.Dst.Bits()) >= 0 {
			ended = latest(ended, t)
		}
	}
	for f, t := range p.ended {
		note(f, t)
	}
	for at, row := range p.rows {
		if at.group == "" && row.isOver(now) {
			note(at.flow, row.until)
		}
	}
	return ended
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
