package edit

import (
	"slices"

	"github.com/weir/weir/policer"
)

// A layer is one of the two overrides that a flow can have. The timed one lies on top.
type layer bool

const lasting, timed layer = false, true

func layerOf(o *policer.Override) layer { return layer(!o.Until.IsZero()) }

// holder returns the position of the flow's override in a layer, or -1.
func holder(r *policer.Rule, f policer.Flow, l layer) int {
	for i := range r.Overrides {
		if o := &r.Overrides[i]; layerOf(o) == l && slices.Contains(o.Flows, f) {
			return i
		}
	}
	return -1
}

// take removes the flow from its override in a layer. It returns an override with the same keys,
// or none, for that flow alone, and the place where that belongs.
func take(r *policer.Rule, f policer.Flow, l layer) (own policer.Override, place int) {
	place = len(r.Overrides)
	if i := holder(r, f, l); i >= 0 {
		own, place = r.Overrides[i], i+1
		if len(own.Flows) == 1 {
			place = i
		}
		remove(r, []policer.Flow{f}, l)
	}
	own.Flows = []policer.Flow{f}
	return own, place
}

// remove takes the flows out of a layer, and reports whether any was in it.
func remove(r *policer.Rule, flows []policer.Flow, l layer) (found bool) {
	gone := make(map[policer.Flow]bool, len(flows))
	for _, f := range flows {
		gone[f] = true
	}
	isGone := func(f policer.Flow) bool { return gone[f] }
	for i := range r.Overrides {
		if o := &r.Overrides[i]; layerOf(o) == l && slices.ContainsFunc(o.Flows, isGone) {
			o.Flows, found = slices.DeleteFunc(slices.Clone(o.Flows), isGone), true
		}
	}
	r.Overrides = slices.DeleteFunc(r.Overrides, func(o policer.Override) bool { return len(o.Flows) == 0 })
	return found
}

func inGroup(group string) func(policer.Override) bool {
	return func(o policer.Override) bool { return group != "" && o.Group == group }
}

func membersOf(r *policer.Rule, group string) (flows []policer.Flow) {
	for _, o := range r.Overrides {
		if o.Group == group {
			flows = append(flows, o.Flows...)
		}
	}
	return flows
}

func noSuchGroup(r *policer.Rule, group string) error {
	return invalidf("rule %q has no group %q: a flow joins one with --group", r.Name, group)
}
