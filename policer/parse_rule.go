package policer

import (
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/keys"
)

func (d *document) rule(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.entries(n, "a rule, like {name: clients, per: src, rate: 10mbit}")
	if err != nil {
		return err
	}
	var overrides []entry
	for _, e := range entries {
		if k := policyKeyNamed(e.name); k != nil {
			return e.at.Wrap(input.Errorf("key %q belongs to the whole policy, beside rules; %s", k.Name, k.inRule))
		}
		switch e.name {
		case "name":
			err = d.eachValue(e, false, func(text string) (err error) {
				r.Name, err = parseName(text)
				return input.Blame(e.name, err)
			})
		case "match":
			err = d.match(r, from, e.value)
		case keyPools:
			err = d.pools(r, from, e)
		case keyOverrides, keyOverridesFile:
			overrides = append(overrides, e)
		default:
			err = d.ruleKey(r, from, e, func(k *key) bool { return k.ofRule() && !k.ofMatch() }, "name", "match", keyOverrides)
		}
		if err != nil {
			return err
		}
	}
	// Overrides come last, as the names of their flows depend on per and the prefix lengths.
	return d.fitPrefix6(r, func() error { return d.allOverrides(r, from, overrides) })
}

func (d *document) allOverrides(r *Rule, from *origin, overrides []entry) error {
	for _, e := range overrides {
		if err := r.checkTakesOverrides(e.name); err != nil {
			return r.fault(e.at, err)
		}
		if err := d.overrides(r, from, e); err != nil {
			return err
		}
	}
	d.unmapRule(r, from)
	return nil
}

func (d *document) match(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.entries(n, "keys under match, like {proto: udp, dport: 53}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.name == keyNot {
			err = d.negatedMatch(r, from, e)
		} else {
			err = d.ruleKey(r, from, e, isPlainMatch, keyNot)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isPlainMatch(k *key) bool { return k.ofMatch() && !k.negated }

func (d *document) negatedMatch(r *Rule, from *origin, not entry) error {
	entries, err := d.entries(not.value, "keys under not, like {src: 192.0.2.0/24}")
	if err != nil {
		return err
	}
	from.keys[keyNot], r.Match.Not = not.at, new(Match)
	for _, e := range entries {
		if e.name == keyNot {
			return e.at.Wrap(errNestedNot)
		}
		if _, err := findKey(e.name, isPlainMatch); err != nil {
			return e.at.Wrap(err)
		}
		e.name = keys.Not + e.name
		if err := d.ruleKey(r, from, e, (*key).ofMatch); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) ruleKey(r *Rule, from *origin, e entry, belongs func(*key) bool, others ...string) error {
	k, err := findKey(e.name, belongs, others...)
	if err != nil {
		return e.at.Wrap(err)
	}
	from.keys[k.Name] = e.at
	return d.eachValue(e, k.IsList(), func(text string) error { return d.add(r, k, text) })
}

func (d *document) overrides(r *Rule, from *origin, e entry) error {
	if e.name == keyOverridesFile {
		return d.addExports(r, from, e)
	}
	if isNull(e.value) {
		return nil
	}
	for n, err := range d.items(e.value) {
		if err != nil {
			return err
		}
		r.Overrides, from.overrides = append(r.Overrides, Override{}), append(from.overrides, d.at(n))
		if err := d.override(r, &r.Overrides[len(r.Overrides)-1], n); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) override(r *Rule, o *Override, n *yaml.Node) error {
	entries, err := d.entries(n, "an override, like {flow: 192.0.2.7, rate: 50mbit}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		var k *key
		if e.name == keyFlow {
			err = d.eachValue(e, true, func(text string) error { return d.addFlows(r, o, text) })
		} else if k, err = findKey(e.name, (*key).ofOverride, keyFlow); err == nil {
			err = d.eachValue(e, false, func(text string) error { return d.addToOverride(o, k, text) })
		} else {
			err = e.at.Wrap(err)
		}
		if err != nil {
			return err
		}
	}
	return d.at(n).Wrap(r.checkHasFlows(o))
}

// checkHasFlows refuses at once an override without flows, which the limit on flows does not count.
func (r *Rule) checkHasFlows(o *Override) error {
	if len(o.Flows) > 0 {
		return nil
	}
	return r.fault(input.Place{}, r.checkOverride(o))
}

// checkTakesOverrides says why flows cannot be read for the rule, if they cannot.
func (r *Rule) checkTakesOverrides(name string) error {
	if _, err := r.checkKind(); err != nil {
		return err
	}
	return needsFlows.check(name, r)
}
