package policer

import "slices"

// Clone returns a copy that shares no memory with p.
func (p *Policy) Clone() *Policy {
	clone := *p
	clone.Protect = slices.Clone(p.Protect)
	clone.Rules = slices.Clone(p.Rules)
	for i := range clone.Rules {
		r := &clone.Rules[i]
		r.Match = r.Match.clone()
		r.Pools = slices.Clone(r.Pools)
		r.Overrides = slices.Clone(r.Overrides)
		for j := range r.Overrides {
			r.Overrides[j].Flows = slices.Clone(r.Overrides[j].Flows)
		}
	}
	return &clone
}
