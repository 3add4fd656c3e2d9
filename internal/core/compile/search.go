package compile

import (
	"math"

	"github.com/weir/weir/internal/core/table"
)

// A Finding is what a rule and its overrides make of a flow at one time.
type Finding struct {
	Kind    Kind
	LimitID uint32
	// Account is the number of the flow's account, or zero. IsOwn says that it is not a group's.
	Account uint32
	IsOwn   bool
	// IsNamed says that an override holds, and UntilNanos until when.
	IsNamed    bool
	UntilNanos uint64
	// EndedNanos is when an override that would have won last stopped limiting the flow.
	EndedNanos uint64
}

// Search tries the rule's shapes, longest first. try_shape in bpf/terms.h is its twin.
func (o *Overrides) Search(rule *Rule, key *table.Key, nowNanos uint64) Finding {
	f := Finding{Kind: Limiting, LimitID: rule.LimitID, UntilNanos: math.MaxInt64}
	family := key.Kind - 1
	for i := range rule.Shapes[family] {
		shape := rule.FirstShape[family] + i
		index, found := o.Index[OverrideKey{Words: key.Under(&o.Shapes[shape]).Words, Shape: uint64(shape)}]
		if !found {
			continue
		}
		terms := &o.Terms[index]
		if terms.Account != 0 {
			f.Account, f.IsOwn = terms.Account, true
		}
		f.EndedNanos = max(f.EndedNanos, terms.EndedAt(nowNanos))
		treatment, untilNanos := &terms.Temporary, terms.UntilNanos
		if nowNanos >= untilNanos {
			treatment, untilNanos = &terms.Lasting, math.MaxInt64
		}
		if treatment.Kind == Absent {
			continue
		}
		f.Kind, f.LimitID, f.IsNamed, f.UntilNanos = treatment.Kind, treatment.LimitID, true, untilNanos
		// A member that is blocked or exempt for a time is still counted with its group.
		group := treatment.Group
		if group == 0 && f.Kind != Limiting {
			group = terms.Lasting.Group
		}
		if group != 0 {
			f.Account, f.IsOwn, f.EndedNanos = group, false, 0
		}
		break
	}
	return f
}

// GroupLimits returns the id of the limit of each of a rule's groups, by the number of its account.
// Members that joined at different times know different parts of its history, and it takes the longest.
func (o *Overrides) GroupLimits(rule *Rule, limits []Limit) map[uint32]uint32 {
	ids := map[uint32]uint32{}
	for i := range o.Keys {
		if _, isOfRule := rule.kindOfShape(o.Keys[i].Shape); !isOfRule {
			continue
		}
		for _, t := range []Treatment{o.Terms[i].Temporary, o.Terms[i].Lasting} {
			id, known := ids[t.Group]
			if t.Kind == Limiting && t.Group != 0 && (!known || firstSince(limits, t.LimitID) < firstSince(limits, id)) {
				ids[t.Group] = t.LimitID
			}
		}
	}
	return ids
}

// kindOfShape returns the kind of the keys that have a shape, and whether the shape is the rule's.
func (r *Rule) kindOfShape(shape uint64) (kind table.Kind, isOfRule bool) {
	for family, first := range r.FirstShape {
		if shape-uint64(first) < uint64(r.Shapes[family]) {
			return table.Kind(family + 1), true
		}
	}
	return 0, false
}
