package policer

import (
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/yamldoc"
	"github.com/weir/weir/internal/keys"
)

func (d *document) rule(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.Entries(n, "a rule, like {name: clients, per: src, rate: 10mbit}")
	if err != nil {
		return err
	}
	var overrides []yamldoc.Entry
	for _, e := range entries {
		if k := policyKeyNamed(e.Name); k != nil {
			return e.At.Wrap(input.Errorf("key %q belongs to the whole policy, beside rules; %s", k.Name, k.inRule))
		}
		switch e.Name {
		case "name":
			err = d.eachValue(e, false, func(text string) (err error) {
				r.Name, err = parseName(text)
				return input.Blame(e.Name, err)
			})
		case "match":
			err = d.match(r, from, e.Value)
		case keyPools:
			err = d.pools(r, from, e)
		case keyPoolsFile:
			from.keys[keyPoolsFile] = e.At
			err = d.addExports(poolsFile, r, from, e)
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

func (d *document) allOverrides(r *Rule, from *origin, overrides []yamldoc.Entry) error {
	for _, e := range overrides {
		if err := r.checkTakesOverrides(e.Name); err != nil {
			return r.fault(e.At, err)
		}
		if err := d.overrides(r, from, e); err != nil {
			return err
		}
	}
	d.unmapRule(r, from)
	return nil
}

func (d *document) match(r *Rule, from *origin, n *yaml.Node) error {
	entries, err := d.Entries(n, "keys under match, like {proto: udp, dport: 53}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Name == keyNot {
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

func (d *document) negatedMatch(r *Rule, from *origin, not yamldoc.Entry) error {
	entries, err := d.Entries(not.Value, "keys under not, like {src: 192.0.2.0/24}")
	if err != nil {
		return err
	}
	from.keys[keyNot], r.Match.Not = not.At, new(Match)
	for _, e := range entries {
		if e.Name == keyNot {
			return e.At.Wrap(errNestedNot)
		}
		if _, err := findKey(e.Name, isPlainMatch); err != nil {
			return e.At.Wrap(err)
		}
		e.Name = keys.Not + e.Name
		if err := d.ruleKey(r, from, e, (*key).ofMatch); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) ruleKey(r *Rule, from *origin, e yamldoc.Entry, belongs func(*key) bool, others ...string) error {
	k, err := findKey(e.Name, belongs, others...)
	if err != nil {
		return e.At.Wrap(err)
	}
	from.keys[k.Name] = e.At
	return d.eachValue(e, k.IsList(), func(text string) error { return d.add(r, k, text) })
}

func (d *document) overrides(r *Rule, from *origin, e yamldoc.Entry) error {
	if e.Name == keyOverridesFile {
		return d.addExports(overridesFile, r, from, e)
	}
	if yamldoc.IsNull(e.Value) {
		return nil
	}
	for n, err := range d.Items(e.Value) {
		if err != nil {
			return err
		}
		r.Overrides, from.overrides = append(r.Overrides, Override{}), append(from.overrides, d.At(n))
		if err := d.override(r, &r.Overrides[len(r.Overrides)-1], n); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) override(r *Rule, o *Override, n *yaml.Node) error {
	entries, err := d.Entries(n, "an override, like {flow: 192.0.2.7, rate: 50mbit}")
	if err != nil {
		return err
	}
	for _, e := range entries {
		add := func(text string) error { return d.addFlows(r, o, text) }
		if e.Name != keyFlow {
			k, err := findKey(e.Name, (*key).ofOverride, keyFlow)
			if err != nil {
				return e.At.Wrap(err)
			}
			add = func(text string) error { return d.addToOverride(o, k, text) }
		}
		if err := d.eachValue(e, e.Name == keyFlow, add); err != nil {
			return err
		}
	}
	return d.At(n).Wrap(r.checkHasFlows(o))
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

// pools reads the list of pools in a file.
func (d *document) pools(r *Rule, from *origin, list yamldoc.Entry) error {
	if yamldoc.IsNull(list.Value) {
		return nil
	}
	from.keys[keyPools] = list.At
	for n, err := range d.Items(list.Value) {
		if err != nil {
			return err
		}
		if len(r.Pools) == maxPools {
			return d.At(n).Wrap(errTooManyPools)
		}
		entries, err := d.Entries(n, "a pool, like {name: north, total: 400mbit}")
		if err != nil {
			return err
		}
		var pool Pool
		for _, e := range entries {
			if err := d.eachValue(e, false, func(text string) error { return pool.set(e.Name, text) }); err != nil {
				return err
			}
		}
		r.Pools, from.pools = append(r.Pools, pool), append(from.pools, d.At(n))
	}
	return nil
}
