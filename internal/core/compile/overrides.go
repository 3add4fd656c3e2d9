package compile

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// Overrides finds a flow's override with one exact lookup for each shape of prefix that its rule
// uses, longest first. A flow's entry remembers the result.
type Overrides struct {
	Shapes []table.Mask
	// Index locates the Entry of each of Keys.
	Index   map[OverrideKey]uint32
	Keys    []OverrideKey
	Entries []Override
}

// An OverrideKey has the layout of struct override_key in bpf/types.h.
type OverrideKey struct {
	Words [5]uint64
	// Shape is an index into Shapes, and so stands for a rule and a family too.
	Shape uint64
}

// An Override has the layout of struct override in bpf/types.h.
type Override struct {
	// UntilNanos is when Temporary ends and Lasting holds again.
	UntilNanos         uint64
	Temporary, Lasting Treatment
}

// A Treatment is what an override does.
type Treatment struct {
	LimitID uint32
	// Group is one more than the index of an account, and zero for no group.
	Group uint32
	Kind  Kind
	_     [3]byte
}

// addOverrides compiles a rule's overrides and returns the names of its accounts.
func (o *Overrides) addOverrides(rule *Rule, source *policer.Rule, groups *groupAccounts, limits *limitIDs, clock Clock) []string {
	shapes, ruleLimits := o.addShapes(rule, source), NewRuleLimits(source)
	if o.Index == nil && rule.HasOverrides {
		o.Index = make(map[OverrideKey]uint32, len(source.Overrides))
	}
	o.Keys, o.Entries = slices.Grow(o.Keys, len(source.Overrides)), slices.Grow(o.Entries, len(source.Overrides))
	for i := range source.Overrides {
		override := &source.Overrides[i]
		treatment := Treatment{Kind: kindOf(override.Exempt, override.Block)}
		if treatment.Kind == Limiting {
			limit := ruleLimits.Of(override)
			// A group's limit outlasts any one member.
			if !override.Until.IsZero() && override.Group == "" {
				limit.UntilNanos = clock.Nanos(override.Until)
			}
			treatment.LimitID, treatment.Group = limits.id(limit), groups.number(override.Group)
		}
		rule.HasGroups, rule.HasTimed = rule.HasGroups || treatment.Group != 0, rule.HasTimed || !override.Until.IsZero()
		for j := range override.Flows {
			key, mask := rule.Key.Cover(&override.Flows[j])
			entry := o.entry(OverrideKey{Words: key.Words, Shape: shapes[key.Kind-1][mask]})
			if override.Until.IsZero() {
				entry.Lasting = treatment
			} else {
				entry.Temporary, entry.UntilNanos = treatment, clock.Nanos(override.Until)
			}
		}
	}
	// Accounts at the end that neither this program nor the last one uses are given back.
	end := len(groups.names)
	for end > 0 && groups.names[end-1] == "" && groups.old[end-1] == "" {
		end--
	}
	return groups.names[:end]
}

// addShapes appends a rule's shapes, and returns their indexes for each family.
func (o *Overrides) addShapes(rule *Rule, source *policer.Rule) [2]map[table.Mask]uint64 {
	indexes := [2]map[table.Mask]uint64{{}, {}}
	for i := range source.Overrides {
		for j := range source.Overrides[i].Flows {
			key, mask := rule.Key.Cover(&source.Overrides[i].Flows[j])
			indexes[key.Kind-1][mask] = 0
		}
	}
	for family, index := range indexes {
		rule.FirstShape[family], rule.Shapes[family] = uint32(len(o.Shapes)), uint32(len(index))
		longestFirst := func(a, b table.Mask) int { return slices.Compare(b[:], a[:]) }
		for _, mask := range slices.SortedFunc(maps.Keys(index), longestFirst) {
			index[mask], o.Shapes = uint64(len(o.Shapes)), append(o.Shapes, mask)
		}
	}
	return indexes
}

func (o *Overrides) entry(key OverrideKey) *Override {
	index, known := o.Index[key]
	if !known {
		index = uint32(len(o.Keys))
		o.Index[key], o.Keys, o.Entries = index, append(o.Keys, key), append(o.Entries, Override{})
	}
	return &o.Entries[index]
}

// Nanos converts a time to the engine's clock, which runs from 0 to 2^63 ns.
func (c Clock) Nanos(t time.Time) uint64 {
	const second = int64(time.Second)
	seconds := t.Unix()
	switch {
	case seconds < 0:
		return 0
	case seconds >= math.MaxInt64/second:
		return math.MaxInt64
	}
	return uint64(max(seconds*second+int64(t.Nanosecond())-c.UnixOffsetNanos, 0))
}

// groupAccounts keeps each group in its account from one policy to the next.
type groupAccounts struct {
	names, old []string
	accounts   map[string]int
	// free holds accounts that the old program does not use, so they can be cleared while it runs.
	free []int
}

func newGroupAccounts(old []string) *groupAccounts {
	g := &groupAccounts{old: old, names: make([]string, len(old)), accounts: make(map[string]int, len(old))}
	for account, name := range old {
		if name == "" {
			g.free = append(g.free, account)
		} else {
			g.accounts[name] = account
		}
	}
	return g
}

func (g *groupAccounts) number(name string) uint32 {
	if name == "" {
		return 0
	}
	account, known := g.accounts[name]
	switch {
	case known:
	case len(g.free) > 0:
		account, g.free = g.free[0], g.free[1:]
	default:
		account, g.names = len(g.names), append(g.names, "")
	}
	g.accounts[name], g.names[account] = account, name
	return uint32(account) + 1
}
