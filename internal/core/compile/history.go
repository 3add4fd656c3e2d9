package compile

import (
	"slices"

	"github.com/weir/weir/internal/core/table"
)

// A record moves to a new limit only at its flow's next packet, which may come many changes later.
// So each limit of a rule or an override says since when it holds, and leads to the one that it
// replaced. Terms say when they last stopped limiting, which is when their flows fell to other terms.

// MaxHistory is how many limits in a row are remembered. A record that is older than all of them
// stays under its own until the first.
const MaxHistory = 16

// A History places a limit among those of one rule or override.
type History struct {
	SinceNanos uint64
	// Previous is one more than the id of the limit that this one replaced, or zero.
	Previous uint64
}

// Replacing returns the limit with its history. previous is as in a History, and indexes limits.
func (l Limit) Replacing(limits []Limit, previous, nowNanos uint64) Limit {
	switch {
	case l.UntilNanos <= nowNanos:
		l.History = History{}
	case previous == 0 || limits[previous-1].UntilNanos <= nowNanos:
		l.History = History{SinceNanos: nowNanos}
	case l.SameAs(&limits[previous-1]):
		l.History = limits[previous-1].History
	default:
		l.History = History{nowNanos, previous}
	}
	return l
}

// firstSince returns when the history of a limit begins.
func firstSince(limits []Limit, id uint32) uint64 {
	l := &limits[id]
	for length := 1; length < MaxHistory && l.Previous != 0; length++ {
		l = &limits[l.Previous-1]
	}
	return l.SinceNanos
}

// previousFor returns what a limit for this group, or for none, replaces in the treatment.
func (t *Treatment) previousFor(group uint32) uint64 {
	if t.Kind != Limiting || t.Group != group {
		return 0
	}
	return uint64(t.LimitID) + 1
}

func (t *Treatment) limitsEachFlow() bool { return t.Kind == Limiting && t.Group == 0 }

// EndedAt returns when the terms last stopped limiting their flows' own records, or zero.
func (t *Terms) EndedAt(nowNanos uint64) uint64 {
	if t.Temporary.limitsEachFlow() && t.UntilNanos <= nowNanos {
		return max(t.EndedNanos, t.UntilNanos)
	}
	return t.EndedNanos
}

// Replace notes in finished terms what they end of the old ones.
func (t *Terms) Replace(old *Terms, nowNanos uint64) {
	limitsForNow := func(t *Terms) bool { return t.Temporary.limitsEachFlow() && t.UntilNanos > nowNanos }
	t.EndedNanos = old.EndedAt(nowNanos)
	if limitsForNow(old) && !limitsForNow(t) || old.Lasting.limitsEachFlow() && !t.Lasting.limitsEachFlow() {
		t.EndedNanos = nowNanos
	}
}

func (t *Terms) endIfRemoved(nowNanos uint64) uint64 {
	var none Terms
	none.Replace(t, nowNanos)
	return none.EndedNanos
}

// pastTerms are those of the rule whose flows a rule keeps. The zero value has none.
type pastTerms struct {
	*Program
	rule   *Rule
	shapes [2]map[table.Mask]uint64
}

func (p *Program) pastTerms(rule int) pastTerms {
	past := pastTerms{Program: p, rule: &p.Rules[rule], shapes: [2]map[table.Mask]uint64{{}, {}}}
	for family, index := range past.shapes {
		first := int(past.rule.FirstShape[family])
		for shape := first; shape < min(first+int(past.rule.Shapes[family]), len(p.Shapes)); shape++ {
			index[p.Shapes[shape]] = uint64(shape)
		}
	}
	return past
}

func (p *pastTerms) of(key table.Key, mask table.Mask) Terms {
	if shape, found := p.shapes[key.Kind-1][mask]; found {
		if index, found := p.Index[OverrideKey{key.Words, shape}]; found {
			return p.Terms[index]
		}
	}
	return Terms{}
}

// A cover is a flow or a prefix.
type cover struct {
	key  table.Key
	mask table.Mask
}

// prefixes returns those that limit flows, or did so while a record may still be under that limit.
// Single flows are left out, as they keep their terms with their accounts.
func (p *pastTerms) prefixes(nowNanos uint64) (covers []cover) {
	if p.Program == nil || !p.rule.HasOverrides {
		return nil
	}
	for i, k := range p.Keys {
		kind, isOfRule := p.rule.kindOfShape(k.Shape)
		if isOfRule && p.Terms[i].endIfRemoved(nowNanos) != 0 && p.Shapes[k.Shape] != p.rule.Key.SingleMask(kind) {
			covers = append(covers, cover{table.Key{Kind: kind, Words: k.Words}, p.Shapes[k.Shape]})
		}
	}
	if len(covers) <= fewFormer {
		return covers
	}
	// A sliding window remembers for twice its length, and ecn's debt can double that.
	var longestNanos uint64
	for i := range p.Limits {
		longestNanos = max(longestNanos, 4*p.Limits[i].Depth.Ceil())
	}
	return slices.DeleteFunc(covers, func(c cover) bool {
		terms := p.of(c.key, c.mask)
		return terms.endIfRemoved(nowNanos)+longestNanos < nowNanos
	})
}
