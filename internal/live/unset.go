package live

import (
	"slices"
	"time"
)

// unset removes what is timed or, if nothing is, what lasts, so that ending a block does not take a
// subscriber's plan with it. Other owners' blocks stay. A group goes with its members.
func (f flowEdit) unset() error {
	all := []flowEdit{f}
	if f.t.isGroup() {
		all = nil
		for _, member := range f.x.membersOf(f.t, everyFlow) {
			all = append(all, f.on(member))
		}
		all = append(all, f)
	}
	switch {
	case slices.ContainsFunc(all, flowEdit.hasTimed):
		for _, each := range all {
			each.unsetTimed()
		}
		if all[0].t.layers[lasting].exists() {
			f.notef("the lasting override of %v holds again; unset once more to remove it", f.t.flow)
		}
	case slices.ContainsFunc(all, flowEdit.hasLasting):
		for _, each := range all {
			each.unsetLasting()
		}
	case !f.t.exists():
		return invalidf("rule %q has no override of exactly %v: `weir show` lists its overrides", f.rule.Name, f.t.flow)
	}
	if e, isBlocked := f.log.last(f.subject, Entry.isBlock); isBlocked && e.Owner != f.owner {
		f.notef("%v stays blocked by %s; set --clear block, without --owner, lifts every block", f.t.flow, e.Owner)
	}
	return nil
}

// hasFileBlock reports whether the block that covers is the file's alone, and whether that ends.
func (f flowEdit) hasFileBlock(isTimed bool) bool {
	b := f.t.layers[blocking]
	return b.exists() && b.until.IsZero() != isTimed && !f.log.has(f.subject, Entry.isBlock)
}

func (f flowEdit) hasTimed() bool {
	return f.t.layers[timed].exists() || f.log.has(f.subject, f.isOwnTimedBlock) || f.hasFileBlock(true)
}

func (f flowEdit) hasLasting() bool {
	return f.t.layers[lasting].exists() || f.log.has(f.subject, f.isOwnBlock) || f.hasFileBlock(false)
}

func (f flowEdit) unsetTimed() {
	if f.log.has(f.subject, f.isOwnTimedBlock) {
		f.liftOwnBlock()
	} else if f.hasFileBlock(true) && !f.t.layers[timed].exists() {
		f.log.add(f.subject, Entry{Kind: Unset, Owner: f.owner, Until: f.t.layers[blocking].until})
		f.resolve()
	}
	f.dropTimed()
}

// dropTimed ends the live timed overrides or, if there are none, the file's.
func (f flowEdit) dropTimed() {
	over := f.t.layers[timed]
	if !over.exists() {
		return
	}
	fileLacksOne := f.fileLacks(timed)
	if f.log.drop(f.subject, func(e Entry) bool { return e.Kind == Set && e.isTimed() }) == nil {
		f.log.add(f.subject, Entry{Kind: Unset, Owner: f.owner, Until: over.until})
	} else if !fileLacksOne {
		f.NeedsReplay = true
	}
	f.x.assign(f.t, timed, override{})
	f.resolve()
	f.forgetIfEmpty(over.terms[group])
}

// hideTimed ends the live timed overrides and the file's.
func (f flowEdit) hideTimed() {
	fileHasOne := !f.fileLacks(timed)
	f.log.drop(f.subject, Entry.isTimed)
	if fileHasOne {
		// Its end may not be known. The entry goes at the first replay after that.
		f.log.add(f.subject, Entry{Kind: Unset, Owner: f.owner, Until: lastEnd})
	}
	f.x.assign(f.t, timed, override{})
}

// lastEnd is the latest that an override can have.
var lastEnd = time.Date(2200, time.December, 31, 23, 59, 59, 0, time.UTC)

func (f flowEdit) unsetLasting() {
	f.liftOwnBlock()
	f.dropLasting()
}

func (f flowEdit) dropLasting() {
	left := f.t.layers[lasting].terms[group]
	fileHasOne := !f.fileLacks(lasting) || f.hasFileBlock(false)
	if slices.ContainsFunc(f.log.drop(f.subject, Entry.isLasting), Entry.liftsBlock) {
		f.enterUnblock()
	}
	if fileHasOne {
		f.log.add(f.subject, Entry{Kind: Unset, Owner: f.owner})
	}
	f.x.assign(f.t, lasting, override{})
	f.resolve()
	f.forgetIfEmpty(left)
}
