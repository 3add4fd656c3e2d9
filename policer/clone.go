package policer

import "slices"

// Clone returns a copy that shares no memory with p.
func (p *Policy) Clone() *Policy {
	clone := *p
	clone.Rules = slices.Clone(p.Rules)
	for i := range clone.Rules {
		r := &clone.Rules[i]
		r.Match = r.Match.clone()
		r.Overrides = slices.Clone(r.Overrides)
		for j := range r.Overrides {
			r.Overrides[j].Flows = slices.Clone(r.Overrides[j].Flows)
		}
	}
	return &clone
}

func (m Match) clone() Match {
	m.Src, m.Dst = slices.Clone(m.Src), slices.Clone(m.Dst)
	m.Proto, m.DSCP = slices.Clone(m.Proto), slices.Clone(m.DSCP)
	m.SrcPort, m.DstPort, m.VLAN = slices.Clone(m.SrcPort), slices.Clone(m.DstPort), slices.Clone(m.VLAN)
	if m.SYN != nil {
		m.SYN = new(*m.SYN)
	}
	if m.Fragment != nil {
		m.Fragment = new(*m.Fragment)
	}
	return m
}
