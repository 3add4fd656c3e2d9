package edit

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// SetOverrides changes the keys given of the flows' overrides, or adds them. With until it
// works on the timed ones. A name may be a group's. It returns notes for the operator.
func SetOverrides(p *policer.Policy, rule string, names []string, values map[string]string) (notes []string, err error) {
	var given policer.Override
	if err := given.Change(values); err != nil {
		return nil, err
	}
	if layerOf(&given) == timed && !given.Until.After(time.Now()) {
		return nil, invalidf("until %s has passed: give a later time, or use --for", values["until"])
	}
	err = eachFlow(p, rule, names, func(r *policer.Rule, f policer.Flow) error {
		switch {
		case f.Group != "":
			return setGroup(r, f.Group, values, layerOf(&given))
		case f.Fields == policer.PerAll && layerOf(&given) == lasting:
			return r.Change(values) // The one flow of such a rule is the rule.
		}
		err := setFlow(r, f, values, layerOf(&given))
		if i := holder(r, f, timed); i >= 0 && layerOf(&given) == lasting {
			notes = append(notes, fmt.Sprintf("a timed override of %v lies over this one until %s; `weir unset` ends it now",
				f, r.Overrides[i].Until.Format(time.RFC3339)))
		}
		return err
	})
	return notes, err
}

func setFlow(r *policer.Rule, f policer.Flow, values map[string]string, l layer) error {
	if l == lasting && liftsBlock(values) {
		liftTimedBlocks(r, []policer.Flow{f})
		if len(values) == 1 && holder(r, f, lasting) < 0 {
			return nil
		}
	}
	isNew := holder(r, f, l) < 0
	o, place := take(r, f, l)
	if _, clearsUntil := values["until"]; clearsUntil && l == lasting && holder(r, f, timed) >= 0 {
		o, place = take(r, f, timed)
	}
	was := o
	if err := change(&o, values); err != nil {
		return err
	}
	if i := holder(r, f, lasting); isNew && l == timed && i >= 0 {
		keepPlace(&o, &r.Overrides[i], values)
	}
	if i := slices.IndexFunc(r.Overrides, inGroup(o.Group)); i >= 0 {
		switch {
		case o.Group != was.Group:
			join(&o, &r.Overrides[i], values)
		case termsOf(&o) != termsOf(&was):
			return invalidf("flow %v shares the allowance of group %q: change that with --flow group=%[2]s, or take the flow out with --clear group", f, o.Group)
		}
	}
	// An override that was only a block goes with it.
	if !was.Block || !isEmpty(&o) {
		r.Overrides = slices.Insert(r.Overrides, place, o)
	}
	return nil
}

// timedSuffix names the group that stands in for another for a time: a group has one rate.
const timedSuffix = ".timed"

func setGroup(r *policer.Rule, group string, values map[string]string, l layer) error {
	first := slices.IndexFunc(r.Overrides, inGroup(group))
	if first < 0 {
		return noSuchGroup(r, group)
	}
	if l == timed && layerOf(&r.Overrides[first]) == lasting {
		lastingTerms := r.Overrides[first]
		overlay := policer.Override{Flows: membersOf(r, group), Group: group + timedSuffix}
		remove(r, overlay.Flows, timed)
		err := overlay.Change(values)
		if overlay.Block && overlay.Rate == (policer.Rate{}) {
			overlay.Group = ""
		}
		keepPlace(&overlay, &lastingTerms, values)
		r.Overrides = append(r.Overrides, overlay)
		return err
	}
	if l == lasting && liftsBlock(values) {
		liftTimedBlocks(r, membersOf(r, group))
	}
	for i := range r.Overrides {
		if r.Overrides[i].Group == group {
			if err := change(&r.Overrides[i], values); err != nil {
				return err
			}
		}
	}
	return nil
}

// UnsetOverrides removes each flow's timed override or, if it has none, its lasting one, so that
// lifting a block does not take a subscriber's plan with it. It returns notes for the operator.
func UnsetOverrides(p *policer.Policy, rule string, names []string) (notes []string, err error) {
	err = eachFlow(p, rule, names, func(r *policer.Rule, named policer.Flow) error {
		flows := []policer.Flow{named}
		if named.Group != "" {
			if flows = membersOf(r, named.Group); flows == nil {
				return noSuchGroup(r, named.Group)
			}
		}
		switch {
		case !remove(r, flows, timed) && !remove(r, flows, lasting):
			return invalidf("rule %q has no override of exactly %v: `weir show` lists its overrides", r.Name, named)
		case holder(r, flows[0], lasting) >= 0:
			notes = append(notes, fmt.Sprintf("the lasting override of %v holds again; unset once more to remove it", named))
		}
		return nil
	})
	return notes, err
}

func eachFlow(p *policer.Policy, rule string, names []string, do func(*policer.Rule, policer.Flow) error) error {
	i, err := Find(p, rule)
	if err != nil {
		return err
	}
	for _, name := range names {
		f, err := p.Rules[i].ParseFlow(name)
		if err == nil {
			err = do(&p.Rules[i], f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
