package policer

import "slices"

// SetOverride gives the override's flows its terms in place of those that they had, and leaves
// other flows alone. A flow has at most a lasting override and one with Until, which lies over it:
// only the one of the same kind is replaced. [Policy.Validate] says whether it suits the rule.
func (r *Rule) SetOverride(o Override) {
	o.Flows = unmapFlows(o.Flows)
	place, _ := r.dropFlows(o.Flows, !o.Until.IsZero())
	r.Overrides = slices.Insert(r.Overrides, place, o)
}

// RemoveOverride removes the flow's override with Until or, if it has none, its lasting one, so that
// lifting a ban leaves the plan under it. The flow may be a group, which stands for its members.
// It reports whether there was an override of exactly this flow.
func (r *Rule) RemoveOverride(f Flow) bool {
	flows := []Flow{f.unmapped()}
	for i := range r.Overrides {
		if o := &r.Overrides[i]; f.Group != "" && o.Group == f.Group {
			flows = append(flows, o.Flows...)
		}
	}
	_, found := r.dropFlows(flows, true)
	if !found {
		_, found = r.dropFlows(flows, false)
	}
	if len(r.Overrides) == 0 {
		r.Overrides = nil
	}
	return found
}

// dropFlows takes flows out of the timed or the lasting overrides, in copies of the lists that a
// copy of the rule may share. It returns the place of the first override that had one, or the end.
func (r *Rule) dropFlows(flows []Flow, timed bool) (place int, found bool) {
	gone := make(map[Flow]bool, len(flows))
	for _, f := range flows {
		gone[f] = true
	}
	isGone := func(f Flow) bool { return gone[f] }
	kept := make([]Override, 0, len(r.Overrides)+1)
	for _, o := range r.Overrides {
		if o.Until.IsZero() != timed && slices.ContainsFunc(o.Flows, isGone) {
			if !found {
				place, found = len(kept), true
			}
			if o.Flows = slices.DeleteFunc(slices.Clone(o.Flows), isGone); len(o.Flows) == 0 {
				continue
			}
		}
		kept = append(kept, o)
	}
	if r.Overrides = kept; !found {
		place = len(kept)
	}
	return place, found
}
