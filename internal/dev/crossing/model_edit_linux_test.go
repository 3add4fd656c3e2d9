package crossing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/policer"
)

// An edit is one set or unset. What it does is written here from the manual, without the product's editor.
type edit struct {
	rule  string
	unset bool
	// flows may name groups. Without any, the edit is of the rule.
	flows []policer.Flow
	keys  settings
	// lifetime, if set, is how the key until is given: as the value of --for.
	lifetime string

	before string
	// pools change those of their names, or with the key remove take them out.
	pools []settings
	// overrides, if there are any, replace the rule's.
	overrides []override
}

// terms are the keys of an override that the members of a group have alike.
var terms = []string{"rate", "burst", "pool", "weight", "guarantee"}

func (s settings) hasTerms() bool { return s.has(terms...) || s.has("group") }

func (s settings) clears(name string) bool {
	value, given := s[name]
	return given && value == ""
}

// edited returns the policy after the edits, or the reason why they must be refused.
func (p *policy) edited(edits ...edit) (*policy, error) {
	p = p.clone()
	for _, e := range edits {
		if err := p.apply(e); err != nil {
			return nil, err
		}
	}
	_, err := p.parse()
	return p, err
}

func (p *policy) apply(e edit) error {
	i := p.index(e.rule)
	switch {
	case !e.unset && e.flows == nil:
		return p.setRule(e)
	case i < 0:
		return errors.New("there is no such rule")
	case e.flows == nil:
		p.rules = slices.Delete(p.rules, i, i+1)
	}
	for _, flow := range e.flows {
		var err error
		switch r := p.rules[i]; {
		case e.unset:
			err = r.unsetOverride(flow)
		case flow.Group != "":
			err = r.setGroup(flow.Group, e.keys)
		case flow.Fields == policer.PerAll && !e.keys.has("until"):
			err = r.set(edit{keys: e.keys})
		default:
			err = r.setOverride(flow, e.keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *policy) setRule(e edit) error {
	r, place := &rule{name: e.rule, keys: settings{}}, p.index(e.rule)
	switch {
	case place >= 0:
		r = p.rules[place]
		p.rules = slices.Delete(p.rules, place, place+1)
	case e.keys.has("exempt"):
		place = 0
	default:
		place = len(p.rules)
	}
	if e.before != "" {
		place = p.index(e.before)
	}
	if place < 0 {
		return errors.New("there is no other rule of the name that it should go before")
	}
	p.rules = slices.Insert(p.rules, place, r)
	return r.set(e)
}

// set changes the keys given, and drops those others that then have no meaning.
func (r *rule) set(e edit) error {
	if e.keys.has("rate", "burst", "total", "exempt", "block") {
		r.keys.remove("exempt", "block")
	}
	r.keys.merge(e.keys)
	if e.keys.clears("pools") || r.keys.has("exempt", "block") {
		r.pools = nil
	}
	for _, given := range e.pools {
		i := slices.IndexFunc(r.pools, func(pool settings) bool { return pool["name"] == given["name"] })
		switch {
		case given.has("remove") && i < 0:
			return errors.New("there is no such pool")
		case given.has("remove"):
			r.pools = slices.Delete(r.pools, i, i+1)
		case i < 0:
			r.pools = append(r.pools, maps.Clone(given))
		default:
			r.pools[i].merge(given)
		}
	}
	if e.overrides != nil || e.keys.clears("overrides-file") {
		r.overrides = (&rule{overrides: e.overrides}).clone().overrides
	}
	for _, k := range ruleKeys {
		if !e.keys.has(k.name) && !k.suits(r) {
			r.keys.remove(k.name)
		}
	}
	return r.check(flowsOf(e.overrides)...)
}

// override returns the keys of the flow's timed or lasting override, or nil.
func (r *rule) override(flow policer.Flow, timed bool) settings {
	for _, o := range r.overrides {
		if o.flow == flow && o.isTimed() == timed {
			return o.keys
		}
	}
	return nil
}

// removeOverrides removes the timed or the lasting overrides of the flows, and reports whether there were any.
func (r *rule) removeOverrides(timed bool, flows ...policer.Flow) bool {
	count := len(r.overrides)
	r.overrides = slices.DeleteFunc(r.overrides, func(o override) bool { return o.isTimed() == timed && slices.Contains(flows, o.flow) })
	return len(r.overrides) < count
}

func (r *rule) members(group string) (members []override) {
	for _, o := range r.overrides {
		if group != "" && o.keys["group"] == group {
			members = append(members, o)
		}
	}
	return members
}

func flowsOf(overrides []override) (flows []policer.Flow) {
	for _, o := range overrides {
		flows = append(flows, o.flow)
	}
	return flows
}

// changeOverride merges keys into an override's. Exempt goes with no other key, and a block lies over the terms.
func changeOverride(own, given settings) {
	if given.has("exempt") {
		own.remove(terms...)
		own.remove("group", "block")
	}
	if given.hasTerms() || given.has("block") {
		own.remove("exempt")
	}
	own.merge(given)
}

// liftBlock ends the flow's timed or lasting block. An override that was only a block goes with it.
func (r *rule) liftBlock(flow policer.Flow, timed bool) {
	own := r.override(flow, timed)
	if own.has("block") && !own.hasTerms() {
		r.removeOverrides(timed, flow)
	}
	own.remove("block")
}

func (r *rule) setOverride(flow policer.Flow, given settings) error {
	if !slices.Contains(flowsOf(r.overrides), flow) {
		if err := (&rule{name: r.name, keys: r.keys, pools: r.pools}).check(flow); err != nil {
			return err
		}
	}
	if given.clears("block") {
		r.liftBlock(flow, true)
		r.liftBlock(flow, false)
		return nil
	}
	timed := given.has("until")
	was := r.override(flow, timed)
	r.removeOverrides(timed, flow)
	own := settings{}
	own.merge(was)
	changeOverride(own, given)

	inherit := func(from settings, names ...string) {
		for _, name := range names {
			if _, isGiven := given[name]; !isGiven {
				own.merge(settings{name: from[name]})
			}
		}
	}
	if timed && was == nil && own.hasTerms() {
		inherit(r.override(flow, false), "pool", "weight")
	}
	others := r.members(own["group"])
	switch {
	case others == nil:
	case own["group"] != was["group"]:
		inherit(others[0].keys, "pool", "weight", "guarantee")
		if !given.has("rate", "burst") {
			own.merge(settings{"rate": others[0].keys["rate"], "burst": others[0].keys["burst"]})
		}
	case slices.ContainsFunc(terms, func(name string) bool { return own[name] != was[name] }):
		return fmt.Errorf("%v has the terms of its group", flow)
	}
	r.overrides = append(r.overrides, override{flow, own})
	return nil
}

func (r *rule) setGroup(group string, given settings) error {
	members := r.members(group)
	if members == nil {
		return errors.New("there is no such group")
	}
	for _, member := range members {
		switch {
		case given.has("until"):
			r.removeOverrides(true, member.flow)
			r.overrides = append(r.overrides, override{member.flow, maps.Clone(given)})
		case given.clears("block"):
			r.liftBlock(member.flow, true)
			member.keys.remove("block")
		default:
			changeOverride(member.keys, given)
		}
	}
	return nil
}

func (r *rule) unsetOverride(flow policer.Flow) error {
	flows := []policer.Flow{flow}
	if flow.Group != "" {
		flows = flowsOf(r.members(flow.Group))
	}
	if !r.removeOverrides(true, flows...) && !r.removeOverrides(false, flows...) {
		return errors.New("there is no such override")
	}
	return nil
}

// groupsOf returns the groups that some of the named flow's packets may count under.
func (r *rule) groupsOf(name policer.Flow) (groups []policer.Flow) {
	for _, member := range r.overrides {
		common := member.flow
		if name.Src.Bits() > common.Src.Bits() {
			common.Src = name.Src
		}
		if name.Dst.Bits() > common.Dst.Bits() {
			common.Dst = name.Dst
		}
		winsOverMember := func(o override) bool {
			return covers(o.flow, common) && cmp.Or(o.flow.Src.Bits()-member.flow.Src.Bits(), o.flow.Dst.Bits()-member.flow.Dst.Bits()) > 0
		}
		overlaps := covers(name, common) && covers(member.flow, common)
		if member.keys.has("group") && overlaps && !slices.ContainsFunc(r.overrides, winsOverMember) {
			groups = append(groups, policer.Flow{Group: member.keys["group"]})
		}
	}
	return groups
}

// isUnsettled reports whether the edit is one of the few whose result is to change: a block is to
// become a state of its own, and a group's timed rate the rate of that same group. They are not drawn.
func (p *policy) isUnsettled(e edit) bool {
	i := p.index(e.rule)
	if i < 0 || e.unset {
		return false
	}
	r, timed := p.rules[i], e.keys.has("until")
	isBlocked := func(o override) bool { return o.keys.has("block") }
	return slices.ContainsFunc(e.flows, func(flow policer.Flow) bool {
		own := r.members(flow.Group)
		for _, o := range r.overrides {
			if o.flow == flow || slices.Contains(flowsOf(r.members(flow.Group)), o.flow) {
				own = append(own, o)
			} else if e.keys.has("block") && covers(flow, o.flow) {
				return true // A block on a prefix, around a flow with terms of its own.
			}
		}
		endsBlock := func(o override) bool { return isBlocked(o) && (timed != o.isTimed() || !o.keys.hasTerms()) }
		return e.keys.hasTerms() && slices.ContainsFunc(own, endsBlock) ||
			slices.ContainsFunc(r.members(e.keys["group"]), isBlocked) ||
			flow.Group != "" && timed && (e.keys.hasTerms() || slices.ContainsFunc(r.members(flow.Group), override.isTimed))
	})
}
