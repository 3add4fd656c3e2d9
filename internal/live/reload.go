package live

import (
	"maps"

	"github.com/weir/weir/policer"
)

// Revert ends an owner's changes, or everyone's if the owner is empty, and returns them.
func (l *Log) Revert(owner string) []policer.Change {
	l.endings = append(l.endings, func(other *Log) { other.Revert(owner) })
	var ended listing
	for _, s := range l.subjects() {
		ended.add(s, joined(l.drop(s, func(e Entry) bool { return owner == "" || e.Owner == owner })))
	}
	return ended.changes()
}

// Reload ends the changes to the keys in which two versions of the file differ, since the later change
// wins, and returns them. No owner's block ends that way.
func (l *Log) Reload(before, after *policer.Policy) []policer.Change {
	l.endings = append(l.endings, func(other *Log) { other.Reload(before, after) })
	var ended listing
	s := newSpeller()
	old, now := newFile(before, s), newFile(after, s)
	for _, subject := range l.subjectsWhere(func(s Subject) bool { return s.Flow == "" }) {
		ended.add(subject, l.reloadKeys(subject, old.keysOf(subject), now.keysOf(subject)))
	}
	for i := range after.Rules {
		rule := &after.Rules[i]
		var had []policer.Override
		if was := ruleNamed(before, rule.Name); was != nil {
			had = was.Overrides
		}
		for flow := range differingFlows(had, rule.Overrides) {
			if subject := (Subject{Rule: rule.Name, Flow: flow.String()}); len(l.of(subject)) > 0 {
				ended.add(subject, l.reloadFlow(subject, old.flow(rule.Name, flow), now.flow(rule.Name, flow)))
			}
		}
	}
	return ended.changes()
}

func (l *Log) reloadKeys(s Subject, before, after map[string]string) []Entry {
	if maps.Equal(before, after) {
		return nil
	}
	ended := l.drop(s, func(e Entry) bool { return e.Kind == Unset || after == nil })
	return append(ended, l.dropKeys(s, func(_ Entry, key string) bool { return before[key] != after[key] })...)
}

func (l *Log) reloadFlow(s Subject, before, after flowInFile) []Entry {
	if before == after {
		return nil
	}
	differs := func(l layer, key string) bool { return before.layers[l].get(key) != after.layers[l].get(key) }
	blockDiffers := before.blockedMembers != after.blockedMembers ||
		differs(lasting, keyBlock) || differs(timed, keyBlock) || differs(blocking, keyBlock)
	ended := l.drop(s, func(e Entry) bool {
		switch {
		case e.Kind == Unset && e.isTimed():
			return before.layers[timed] != after.layers[timed]
		case e.Kind == Unset:
			return before.layers[lasting] != after.layers[lasting]
		}
		return e.isUnblock() && blockDiffers
	})
	return append(ended, l.dropKeys(s, func(e Entry, key string) bool {
		return differs(lasting, key) || e.isTimed() && differs(timed, key)
	})...)
}

// A file finds subjects in a policy.
type file struct {
	policy    *policer.Policy
	speller   *speller
	pools     map[string]map[string]*policer.Pool
	overrides map[string]*overrides
}

func newFile(p *policer.Policy, s *speller) *file {
	return &file{p, s, map[string]map[string]*policer.Pool{}, map[string]*overrides{}}
}

func (f *file) keysOf(s Subject) map[string]string {
	rule := ruleNamed(f.policy, s.Rule)
	switch {
	case s.Rule == "":
		return policyKeys(f.policy)
	case s.Pool == "" || rule == nil:
		return ruleKeys(rule)
	case f.pools[s.Rule] == nil:
		f.pools[s.Rule] = poolsByName(rule)
	}
	return poolKeys(f.pools[s.Rule][s.Pool])
}

// flowInFile is all that a file says of a flow or group.
type flowInFile struct {
	layers         [layerCount]terms
	blockedMembers int
}

func (f *file) flow(ruleName string, flow policer.Flow) (found flowInFile) {
	rule := ruleNamed(f.policy, ruleName)
	if rule == nil {
		return found
	}
	if f.overrides[ruleName] == nil {
		f.overrides[ruleName] = newOverrides(rule.Overrides, f.speller)
	}
	x := f.overrides[ruleName]
	t := x.target(flow)
	for l := range layerCount {
		found.layers[l] = x.effective(t.layers[l].terms)
	}
	found.blockedMembers = t.blockedMembers
	return found
}

func (s Subject) flow() (f policer.Flow, err error) {
	err = f.UnmarshalText([]byte(s.Flow))
	return f, err
}
