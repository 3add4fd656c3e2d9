//go:build linux

package datapath

import (
	"slices"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/ledger"
	"github.com/weir/weir/policer"
)

// Overbooked returns the totals whose guarantees are scaled down.
func (d *Datapath) Overbooked() compile.Overbookings { return d.compiled.Overbooked }

// checkGuarantees refuses a change of guarantees or totals in a rule that is overbooked before or after it.
// That would rescale the guarantees of other flows too. It comes after the edits have been staged.
func (c *Change) checkGuarantees(view *View, next *policer.Policy) error {
	addsOne := func(a ledger.Addition) bool { return a.Guarantee != policer.Rate{} }
	removesOne := func(r ledger.Record) bool { return r.Guarantee != policer.Rate{} }
	touched := map[int]bool{}
	for i := range c.totals {
		touched[c.totals[i].Rule] = true
	}
	for _, edit := range c.edits {
		if slices.ContainsFunc(edit.Added, addsOne) || slices.ContainsFunc(edit.Removed, removesOne) {
			touched[edit.Rule] = true
		}
	}
	for index := range touched {
		rule := &next.Rules[index]
		promised, isEdited := c.promised[index]
		if !isEdited {
			promised = c.ledger.Promised[index]
		}
		switch {
		case c.d.Overbooked().Has(rule.Name):
			return ErrNotInPlace
		case promised.Fit(rule):
		case view.IsPart, compile.OverbookingsOf(new(rule.WithDefaults())) != nil:
			return ErrNotInPlace
		}
	}
	return nil
}
