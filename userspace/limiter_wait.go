package userspace

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/core/meter"
)

// ErrNeverFits is the error of [Limiter.Wait] for a request that no wait could satisfy.
var ErrNeverFits = errors.New("the request can never fit the limit")

// Wait blocks until the key may have n units, and charges them. Callers with one key go in the
// order of their calls. The leaky bucket releases them evenly, each when the units before it
// have drained; the other algorithms let a burst go at once.
//
// Wait fails at once with [ErrNeverFits] if n is negative, or more than the burst or than a
// window admits. It fails with the context's error when that ends, and with one that wraps
// [context.DeadlineExceeded] as soon as it is clear that the deadline is too early.
// A call that fails is charged nothing, and those behind it move up.
func (l *Limiter[K]) Wait(ctx context.Context, key K, n int) error {
	if n < 0 || uint64(n) > l.rule.Limit.Allowance {
		return fmt.Errorf("%w: it asks for %d, and the range is 0 to %d", ErrNeverFits, n, l.rule.Limit.Allowance)
	}
	if err := ctx.Err(); err != nil || n == 0 {
		return err
	}
	w := waiter[K]{limiter: l, key: key, units: uint64(n), fromNanos: l.now()}
	w.keyPlace = l.keys.locate(key)
	defer w.leave()
	for {
		left, served := w.try()
		if served {
			return nil
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < left {
			return fmt.Errorf("the limit needs a wait of %v: %w", left, context.DeadlineExceeded)
		}
		var due <-chan time.Time
		if w.turn == nil {
			due = time.After(left)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.turn:
			w.turn = nil
		case <-due:
		}
	}
}

// A line holds the waiters of one key. Nothing is reserved for them, so one that gives up
// needs no refund. The lines of a set form a chain.
type line[K comparable] struct {
	key K
	// turns holds a channel for each waiter, which is closed when it comes to the front.
	turns list.List
	next  *line[K]
}

func (s *keySet[K]) lineFor(key K) *line[K] {
	found := s.lines
	for found != nil && found.key != key {
		found = found.next
	}
	return found
}

// A waiter is one call of Wait.
type waiter[K comparable] struct {
	keyPlace[K]
	limiter          *Limiter[K]
	key              K
	units, fromNanos uint64

	// line and place are nil until the waiter has to wait, and turn whenever it is first in line.
	line  *line[K]
	place *list.Element
	turn  chan struct{}
}

// try charges the units if they are due and nobody is ahead. Otherwise it takes a place in
// line, and returns the least time that is left.
func (w *waiter[K]) try() (left time.Duration, served bool) {
	l := w.limiter
	m := meter.Meter{Rule: &l.rule, Limit: &l.rule.Limit}
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	nowNanos := l.now()
	entry := l.keys.bind(&m, w.keyPlace, w.key, nowNanos)
	w.fromNanos = m.Earliest(entry.offer(w.fromNanos), w.units)
	if w.fromNanos <= nowNanos && (w.place != nil || w.set.lineFor(w.key) == nil) {
		// Charging as of the due time keeps a late timer from slowing the line.
		m.Charge(w.fromNanos, w.units)
		entry.chargedAtNanos = w.fromNanos
		return 0, true
	}
	if w.place == nil {
		w.join()
	}
	return time.Duration(w.fromNanos - min(nowNanos, w.fromNanos)), false
}

func (w *waiter[K]) join() {
	w.line = w.set.lineFor(w.key)
	if w.line != nil {
		w.turn = make(chan struct{})
	} else {
		w.line = &line[K]{key: w.key, next: w.set.lines}
		w.set.lines = w.line
	}
	w.place = w.line.turns.PushBack(w.turn)
}

func (w *waiter[K]) leave() {
	if w.place == nil {
		return
	}
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	turns := &w.line.turns
	wasFirst := turns.Front() == w.place
	turns.Remove(w.place)
	if turns.Len() == 0 {
		link := &w.set.lines
		for *link != w.line {
			link = &(*link).next
		}
		*link = w.line.next
	} else if wasFirst {
		close(turns.Front().Value.(chan struct{}))
	}
}
