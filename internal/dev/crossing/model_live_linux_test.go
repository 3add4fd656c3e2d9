package crossing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weir/weir/policer"
)

// A layered policy is a file with live changes over it. It is written from the manual, without the product's editor.
type layered struct {
	file *policy
	// facts are in the order of their changes.
	facts []fact
	// running is the file with the facts over it.
	running *policy
	// serial numbers the changes.
	serial int

	// onTrial says that the change being made has --confirm, and fileBefore is the file that such an attach replaced.
	onTrial    bool
	fileBefore *policy
	// orderIsOpen says that a rule has gone which another was put before. The manual does not say where a reload then puts that.
	orderIsOpen bool
	// isReplayed says that running has been worked out from the file anew.
	isReplayed bool
	// ended has the facts that the latest reload, attach or revert ended.
	ended []fact
}

// A subject is the policy itself, a rule, or a rule's pool, flow or group.
type subject struct {
	rule, pool string
	flow       policer.Flow
}

func (s subject) isFlow() bool { return s.flow != policer.Flow{} }

type verb string

const (
	setsKey      verb = "sets"
	setsTimedKey verb = "sets for a time"
	// adds makes a rule or pool that the file lacks, and removes and removesTimed hide what it has.
	adds         verb = "adds"
	removes      verb = "removes"
	removesTimed verb = "removes the timed override"
	moves        verb = "goes before"
	blocks       verb = "blocks"
	// unblocks lifts the file's block.
	unblocks verb = "unblocks"
)

// A fact is what remains of a change to one key.
type fact struct {
	subject
	verb              verb
	owner             string
	key, value, until string
	serial            int
	// unconfirmed facts go if the change on trial is undone, and those that it has displaced come back.
	unconfirmed, displaced bool
	// makesGroup marks the terms that a first member brought, also to a group of the file that had neither terms nor members.
	makesGroup bool
}

func over(file *policy) *layered { return &layered{file: file, running: file} }

func (l *layered) clone() *layered {
	c := *l
	c.facts, c.ended = slices.Clone(l.facts), nil
	return &c
}

func (l *layered) add(f fact) {
	f.owner, f.serial, f.unconfirmed = cmp.Or(f.owner, policer.DefaultOwner), l.serial, l.onTrial
	l.facts = append(l.facts, f)
}

// find returns the facts in force that are wanted.
func (l *layered) find(wanted func(fact) bool) []fact {
	return slices.DeleteFunc(slices.Clone(l.facts), func(f fact) bool { return f.displaced || !wanted(f) })
}

func (l *layered) has(wanted func(fact) bool) bool { return len(l.find(wanted)) > 0 }

// drop returns the facts in force that it ends.
func (l *layered) drop(gone func(fact) bool) []fact {
	dropped := l.find(gone)
	for i, f := range l.facts {
		l.facts[i].displaced = f.displaced || l.onTrial && !f.unconfirmed && gone(f)
	}
	l.facts = slices.DeleteFunc(l.facts, func(f fact) bool { return gone(f) && (!l.onTrial || !f.displaced) })
	return dropped
}

func (l *layered) end(gone func(fact) bool) { l.ended = append(l.ended, l.drop(gone)...) }

// about selects a subject's facts with any of the verbs, or all of them.
func about(s subject, verbs ...verb) func(fact) bool {
	return func(f fact) bool { return f.subject == s && (verbs == nil || slices.Contains(verbs, f.verb)) }
}

// setKeys replaces the owner's earlier values. Other owners' stay under them.
func (l *layered) setKeys(s subject, owner string, keys settings) {
	for _, key := range keys.names() {
		l.drop(func(f fact) bool {
			return about(s, setsKey)(f) && f.key == key && f.owner == cmp.Or(owner, policer.DefaultOwner)
		})
		l.add(fact{subject: s, verb: setsKey, owner: owner, key: key, value: keys[key]})
	}
}

// keysOf returns those of the policy, a rule or a pool, or nil if there is no such thing.
func (p *policy) keysOf(s subject) settings {
	r := p.rule(s.rule)
	switch {
	case s.rule == "":
		return p.keys
	case r == nil:
		return nil
	case s.pool == "":
		return r.keys
	case r.poolIndex(s.pool) < 0:
		return nil
	}
	return r.pools[r.poolIndex(s.pool)]
}

// overlay lays the facts over the file. The result need not be valid.
func (l *layered) overlay() *policy {
	p := l.file.clone()
	for _, f := range l.find(func(f fact) bool { return !f.isFlow() }) {
		r, keys := p.rule(f.rule), p.keysOf(f.subject)
		switch {
		case f.verb == adds && keys == nil && f.pool == "":
			p.rules = append(p.rules, &rule{name: f.rule, keys: settings{}})
		case f.verb == adds && keys == nil && r != nil:
			r.pools = append(r.pools, settings{"name": f.pool})
		case keys == nil:
		case f.verb == setsKey:
			keys.merge(settings{f.key: f.value})
		case f.verb == removes && f.pool == "":
			p.rules = slices.Delete(p.rules, p.index(f.rule), p.index(f.rule)+1)
		case f.verb == removes:
			r.pools = slices.Delete(r.pools, r.poolIndex(f.pool), r.poolIndex(f.pool)+1)
		case f.verb == moves && p.rule(f.value) != nil:
			p.move(f.rule, f.value)
		}
	}
	for _, r := range p.rules {
		// A default that the file writes out is in no change's way.
		spelled := p.spelled(subject{rule: r.name})
		for _, k := range ruleKeys {
			if !spelled.has(k.name) && !k.suits(r) {
				r.keys.remove(k.name)
			}
		}
		if facts := l.find(func(f fact) bool { return f.rule == r.name && f.isFlow() }); len(facts) > 0 {
			r.overrides = targetsOf(r.overrides).under(facts).rows()
		}
	}
	return p
}

// fileRule returns what lies under a rule's facts. That is nothing if the rule was removed and made anew.
func (l *layered) fileRule(name string) *rule {
	if r := l.file.rule(name); r != nil && !l.has(about(subject{rule: name}, removes)) {
		return r
	}
	return &rule{name: name}
}

// revert ends an owner's changes, or everyone's.
func (l *layered) revert(owner string) *layered {
	l = l.clone()
	l.end(func(f fact) bool { return owner == "" || f.owner == owner })
	return l.settled()
}

// attach ends the default owner's changes.
func (l *layered) attach(file *policy) *layered {
	l = l.clone()
	if l.onTrial {
		l.fileBefore = l.file
	} else if file.text() != l.file.text() {
		l.fileBefore = nil
	}
	l.file = file
	return l.revert(policer.DefaultOwner)
}

// reload ends the changes to the keys that the file has changed, since the later change wins.
func (l *layered) reload(file *policy) *layered {
	before := l.file
	l = l.clone()
	l.file, l.fileBefore = file, nil
	if file.text() == before.text() {
		return l
	}
	l.end(func(f fact) bool {
		was, is := before.rule(f.rule), file.rule(f.rule)
		switch {
		case was != nil && is == nil:
			return true
		case f.isFlow():
			return isOutdated(f, was, is)
		}
		old, now := before.spelled(f.subject), file.spelled(f.subject)
		return old != nil && now == nil || f.verb == removes && !maps.Equal(old, now) || f.verb == setsKey && old[f.key] != now[f.key]
	})
	return l.settled()
}

// confirmed keeps the change on trial.
func (l *layered) confirmed() *layered {
	l = l.clone()
	l.facts, l.fileBefore = l.find(func(fact) bool { return true }), nil
	for i := range l.facts {
		l.facts[i].unconfirmed = false
	}
	return l
}

// undone takes back the change on trial, and no other.
func (l *layered) undone() *layered {
	l = l.clone()
	l.facts = slices.DeleteFunc(l.facts, func(f fact) bool { return f.unconfirmed })
	for i := range l.facts {
		l.facts[i].displaced = false
	}
	l.file, l.fileBefore = cmp.Or(l.fileBefore, l.file), nil
	return l.settled()
}

// after returns what runs once the changes with that end are over.
func (l *layered) after(until string) *layered {
	l = l.clone()
	over := l.drop(func(f fact) bool { return f.until == until })
	for _, f := range over {
		edit := flowEdit{l, f.subject, f.owner}
		edit.forgetIfEmpty(f.flow.Group)
		if f.key == "group" {
			edit.forgetIfEmpty(f.value)
		}
		edit.refresh()
	}
	return l
}

// settled ends the facts that have nothing left to apply to, and works out what runs.
func (l *layered) settled() *layered {
	p := l.overlay()
	l.end(func(f fact) bool {
		switch {
		case f.displaced:
			return false
		case f.isFlow():
			return p.rule(f.rule) == nil || hidesNothing(f, l.fileRule(f.rule)) || l.isHidden(f, p.rule(f.rule))
		case f.verb == removes:
			return l.file.keysOf(f.subject) == nil || f.pool != "" && p.rule(f.rule) == nil
		}
		return p.keysOf(f.subject) == nil
	})
	// What the file has come to have is the file's to remove.
	for _, f := range l.find(func(f fact) bool { return f.verb == adds }) {
		if l.file.keysOf(f.subject) != nil && !l.has(about(f.subject, removes)) && l.fileRule(f.rule).keys != nil {
			l.drop(about(f.subject, adds))
		}
	}
	allMoves := l.find(func(f fact) bool { return f.verb == moves })
	isAdrift := func(f fact) bool { return l.file.rule(f.value) == nil }
	l.orderIsOpen = len(l.facts) > 0 && l.orderIsOpen || slices.ContainsFunc(allMoves, isAdrift)
	l.running, l.isReplayed = l.overlay(), true
	return l
}

// isHidden reports whether the fact is one of a flow's own terms, where the file makes that exempt or a member of a group.
func (l *layered) isHidden(f fact, result *rule) bool {
	own, hider := targetsOf(result.overrides).of(f.flow).lasting, "group"
	if own.has("exempt") {
		hider = "exempt"
	}
	isLive := l.has(func(other fact) bool {
		return about(f.subject, setsKey)(other) && other.key == hider && other.value != ""
	})
	return f.verb == setsKey && f.value != "" && f.key != "block" && own.has(hider) && !isLive
}

// invalidRules names those that the live changes do not fit. Some of their changes must end, and the manual does not say which.
func (l *layered) invalidRules() (names []string) {
	for _, r := range l.running.rules {
		if r.check() != nil {
			names = append(names, r.name)
		}
	}
	return names
}

// keepingOnly ends the facts of the invalid rules that weir changes no longer lists.
func (l *layered) keepingOnly(listed []policer.Change) *layered {
	invalid := l.invalidRules()
	l.end(func(f fact) bool {
		isAlone := f.verb != adds && !slices.ContainsFunc(listed, f.isIn)
		isGone := !slices.ContainsFunc(listed, f.isAbout)
		return !f.displaced && slices.Contains(invalid, f.rule) && (isAlone || isGone)
	})
	return l.settled()
}

func (f fact) isAbout(c policer.Change) bool {
	var s subject
	if c.Flow != "" && s.flow.UnmarshalText([]byte(c.Flow)) != nil {
		return false
	}
	s.rule, s.pool = c.Rule, poolOf(c)["name"]
	return s == f.subject
}

// isIn reports whether the fact is part of a listed change.
func (f fact) isIn(c policer.Change) bool {
	keys := settings(c.Keys)
	if f.pool != "" {
		keys = poolOf(c)
	}
	_, hasKey := keys[f.key]
	switch {
	case !f.isAbout(c):
		return false
	case f.verb == unblocks:
		return keys.clears("block")
	case c.Owner != f.owner:
		return false
	case f.verb == blocks:
		return keys.has("block")
	case f.verb == moves:
		return c.Before == f.value
	case f.verb == removes || f.verb == removesTimed:
		return c.Op == policer.OpUnset || keys.has("remove")
	}
	return hasKey && c.Until.IsZero() == (f.verb == setsKey)
}
