package oracle

import "github.com/weir/weir/policer"

// A meter is one flow's record under one algorithm. Times are nanoseconds, and never go back.
type meter interface {
	// advance lets time pass, and returns how much of the allowance is then used.
	// Zero means that nothing is on record.
	advance(l limit, now number) (used number)
	charge(l limit, cost number)
	// convert carries the record over to another limit.
	convert(from, to limit, r policer.Rule)
}

// newMeter returns an empty record, whose windows start now.
func newMeter(r policer.Rule, now number) meter {
	length := whole(window(r))
	switch {
	case isBucket(r):
		return &bucket{at: now}
	case r.Algorithm == policer.FixedWindow:
		return &fixedWindow{length: length, end: now.add(length)}
	case r.Slots == 0:
		return &weightedWindow{length: length, end: now.add(length)}
	}
	length = length.div(whole(r.Slots))
	return &slottedWindow{length: length, end: now.add(length), slots: make([]number, r.Slots)}
}

// A bucket's level is what a leaky bucket holds, and what a token bucket lacks.
type bucket struct{ level, at number }

func (b *bucket) advance(l limit, now number) number {
	b.level, b.at = b.level.sub(l.perNano.mul(now.sub(b.at))).atLeast(number{}), now
	return b.level
}

func (b *bucket) charge(_ limit, cost number) { b.level = b.level.add(cost) }

// convert rounds the level up to what the new rate can tell apart, as the manual says.
func (b *bucket) convert(from, to limit, r policer.Rule) {
	if !isQueue(r) {
		tokens := from.allowance.sub(b.level).atMost(to.allowance)
		b.level = to.allowance.sub(tokens)
	}
	most := to.allowance
	if r.Action.Kind == policer.ActionECN {
		most = most.add(most)
	}
	grain := to.perNano.denominator()
	b.level = b.level.atMost(most).mul(grain).ceil().div(grain)
}

// In every window, excused is what had been used when the limit last changed. That is no debt.
type fixedWindow struct{ length, end, used, excused number }

func (w *fixedWindow) advance(l limit, now number) number {
	for now.cmp(w.end) >= 0 && !w.used.isZero() {
		w.used, w.end = w.used.sub(l.allowance.atLeast(w.excused)).atLeast(number{}), w.end.add(w.length)
		w.excused = number{}
	}
	return w.used
}

func (w *fixedWindow) charge(_ limit, cost number) { w.used = w.used.add(cost) }

func (w *fixedWindow) convert(_, _ limit, _ policer.Rule) { w.excused = w.used }

type weightedWindow struct{ length, end, previous, current, excused number }

func (w *weightedWindow) advance(l limit, now number) number {
	for now.cmp(w.end) >= 0 && !w.previous.add(w.current).isZero() {
		w.previous, w.excused = w.current.atMost(l.allowance.atLeast(w.excused)), number{}
		w.current, w.end = w.current.sub(w.previous), w.end.add(w.length)
	}
	return w.previous.mul(w.end.sub(now).div(w.length)).add(w.current)
}

func (w *weightedWindow) charge(_ limit, cost number) { w.current = w.current.add(cost) }

func (w *weightedWindow) convert(_, _ limit, _ policer.Rule) { w.excused = w.current }

// A slottedWindow's slots run from the oldest to the current one, and booked is their sum.
// length and end are a slot's.
type slottedWindow struct {
	length, end, booked, debt number
	slots                     []number
}

func (w *slottedWindow) advance(l limit, now number) number {
	for now.cmp(w.end) >= 0 && !w.booked.isZero() {
		w.booked, w.end = w.booked.sub(w.slots[0]), w.end.add(w.length)
		w.slots = append(w.slots[1:], number{})
		w.charge(l, number{})
	}
	return w.booked.add(w.debt)
}

// charge books as much as the window has room for, and owes the rest.
func (w *slottedWindow) charge(l limit, cost number) {
	owed := w.debt.add(cost)
	fits := l.allowance.sub(w.booked).atLeast(number{}).atMost(owed)
	current := &w.slots[len(w.slots)-1]
	*current, w.booked, w.debt = current.add(fits), w.booked.add(fits), owed.sub(fits)
}

// convert books the debt at once.
func (w *slottedWindow) convert(_, _ limit, _ policer.Rule) {
	current := &w.slots[len(w.slots)-1]
	*current, w.booked, w.debt = current.add(w.debt), w.booked.add(w.debt), number{}
}
