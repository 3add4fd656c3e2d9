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
	// Index locates the Terms of each of Keys.
	Index map[OverrideKey]uint32
	Keys  []OverrideKey
	Terms []Terms
	// GroupOf holds, by rule and override, the number of the group's account.
	GroupOf [][]uint32
	// HintRows is the sum of the rules'.
	HintRows uint32
}

// An OverrideKey has the layout of struct override_key in bpf/types.h.
type OverrideKey struct {
	Words [5]uint64
	// Shape is an index into Shapes, and so stands for a rule and a family too.
	Shape uint64
}

// Terms are what the overrides of one flow or prefix say. They have the layout of struct terms in
// bpf/types.h.
type Terms struct {
	// UntilNanos is when Temporary ends and Lasting holds again.
	UntilNanos uint64
	// EndedNanos is when a change last took a limit away from the flows. See EndedAt.
	EndedNanos         uint64
	Temporary, Lasting Treatment
	// Account is the number of a single flow's own account, or zero. It outlasts the override that
	// asked for it, since the flow's record lies there.
	Account uint32
}

// A Treatment is what an override does.
type Treatment struct {
	LimitID uint32
	// Group is the number of a group's account, or zero.
	Group uint32
	Kind  Kind
	_     [3]byte
}

// Spare returns for how many more overrides a program that has so many keeps room.
func Spare(overrides int) int { return 4096 + overrides/8 }

// StemWords returns the size of such a program's filter of stems, which has 16 bits for each key.
func StemWords(overrides int) int { return (overrides + Spare(overrides)) / 4 }

// A HintRow has the layout of struct hint_row in bpf/types.h.
type HintRow [4]uint32

// hintRowsFor sizes the hints of one rule and family so that nine flows in ten have one. More rows
// would miss the cache more.
func hintRowsFor(flows int) uint32 { return uint32(256 + flows*3/8) }

// A Numbering gives out the numbers by which terms refer to limits and accounts.
type Numbering struct {
	// Limit takes what the limit replaces, as in a History.
	Limit func(limit Limit, previous uint64) uint32
	// Account returns one more than the account's index.
	Account func(table.Owner) uint32
}

// An OverrideCompiler turns the overrides of one rule into terms.
type OverrideCompiler struct {
	Format *table.KeyFormat
	Limits RuleLimits
	Clock  Clock
	// Before returns the terms that a flow or prefix had before this change.
	Before func(table.Key, table.Mask) Terms
	Numbering
}

// Add writes an override, which has its defaults, into the terms that termsOf gives for each flow.
// It returns the number of its group's account, or zero.
func (c *OverrideCompiler) Add(o *policer.Override, termsOf func(table.Key, table.Mask) *Terms) uint32 {
	treatment := Treatment{Kind: kindOf(o.Exempt, o.Block)}
	if o.Group != "" {
		treatment.Group = c.Account(table.Owner(o.Group))
	}
	var limit Limit
	if treatment.Kind == Limiting {
		limit = c.Limits.Of(o)
		// A group's limit outlasts any one member.
		if !o.Until.IsZero() && o.Group == "" {
			limit.UntilNanos = c.Clock.Nanos(o.Until)
		}
	}
	for i := range o.Flows {
		key, mask := c.Format.Cover(&o.Flows[i])
		terms := termsOf(key, mask)
		if treatment.Kind == Limiting {
			before := c.Before(key, mask)
			replaced := &before.Temporary
			if o.Until.IsZero() {
				replaced = &before.Lasting
			}
			treatment.LimitID = c.Limit(limit, replaced.previousFor(treatment.Group))
		}
		if o.Until.IsZero() {
			terms.Lasting = treatment
		} else {
			terms.Temporary, terms.UntilNanos = treatment, c.Clock.Nanos(o.Until)
		}
		if o.Group == "" && terms.Account == 0 && mask == c.Format.SingleMask(key.Kind) {
			terms.Account = c.Account(c.Format.Owner(&key))
		}
	}
	return treatment.Group
}

// RemoveOverride is the inverse of Add, but that flows keep their own accounts.
func RemoveOverride(format *table.KeyFormat, o *policer.Override, termsOf func(table.Key, table.Mask) *Terms) {
	for i := range o.Flows {
		if terms := termsOf(format.Cover(&o.Flows[i])); o.Until.IsZero() {
			terms.Lasting = Treatment{}
		} else {
			terms.Temporary, terms.UntilNanos = Treatment{}, 0
		}
	}
}

// addOverrides compiles a rule's overrides and returns the owners of its accounts.
func (o *Overrides) addOverrides(
	index int, rule *Rule, source *policer.Rule, accounts *accountNumbers, limits *limitIDs, past *pastTerms, clock Clock,
) ([]table.Owner, error) {
	prefixes := past.prefixes(clock.NowNanos)
	if !rule.HasOverrides && len(accounts.old)+len(prefixes) == 0 {
		return nil, nil
	}
	if o.Index == nil {
		o.Index = make(map[OverrideKey]uint32, len(source.Overrides))
	}
	o.Keys, o.Terms = slices.Grow(o.Keys, len(source.Overrides)), slices.Grow(o.Terms, len(source.Overrides))
	shapes := o.addShapes(rule, source, prefixes)
	firstKey := len(o.Keys)
	termsOf := func(key table.Key, mask table.Mask) *Terms {
		return o.terms(OverrideKey{Words: key.Words, Shape: shapes[key.Kind-1][mask]})
	}
	compiler := OverrideCompiler{&rule.Key, NewRuleLimits(source), clock, past.of, Numbering{limits.replacing, accounts.number}}
	for i := range source.Overrides {
		o.GroupOf[index] = append(o.GroupOf[index], compiler.Add(&source.Overrides[i], termsOf))
	}
	former, err := accounts.former(clock.NowNanos)
	for _, owner := range former {
		key, _ := owner.Key()
		termsOf(key, rule.Key.SingleMask(key.Kind)).Account, rule.HasOverrides = accounts.number(owner), true
	}
	for _, c := range prefixes {
		if _, hasShape := shapes[c.key.Kind-1][c.mask]; hasShape {
			termsOf(c.key, c.mask)
			rule.HasOverrides = true
		}
	}
	for i := firstKey; i < len(o.Keys); i++ {
		kind, _ := rule.kindOfShape(o.Keys[i].Shape)
		before := past.of(table.Key{Kind: kind, Words: o.Keys[i].Words}, o.Shapes[o.Keys[i].Shape])
		o.Terms[i].Replace(&before, clock.NowNanos)
	}
	if !rule.HasOverrides {
		return nil, err
	}
	return accounts.finish(), err
}

// maxShapes is MAX_SHAPES of bpf/terms.h.
const maxShapes = 257

// addShapes appends a rule's shapes, and returns their indexes for each family. That of a single
// flow is always among them, so that naming one needs no new program. Those of past prefixes
// are if there is room.
func (o *Overrides) addShapes(rule *Rule, source *policer.Rule, past []cover) [2]map[table.Mask]uint64 {
	indexes := [2]map[table.Mask]uint64{{rule.Key.SingleMask(table.KindIPv4): 0}, {rule.Key.SingleMask(table.KindIPv6): 0}}
	var flows [2]int
	for i := range source.Overrides {
		for j := range source.Overrides[i].Flows {
			key, mask := rule.Key.Cover(&source.Overrides[i].Flows[j])
			indexes[key.Kind-1][mask] = 0
			flows[key.Kind-1]++
		}
	}
	for _, c := range past {
		if index := indexes[c.key.Kind-1]; len(index) < maxShapes {
			index[c.mask] = 0
		}
	}
	for family, index := range indexes {
		rule.FirstShape[family], rule.Shapes[family] = uint32(len(o.Shapes)), uint32(len(index))
		rule.FirstHintRow[family], rule.HintRows[family] = o.HintRows, hintRowsFor(flows[family])
		o.HintRows += rule.HintRows[family]
		rule.StemMasks[family] = math.MaxUint64
		longestFirst := func(a, b table.Mask) int { return slices.Compare(b[:], a[:]) }
		for _, mask := range slices.SortedFunc(maps.Keys(index), longestFirst) {
			index[mask], o.Shapes = uint64(len(o.Shapes)), append(o.Shapes, mask)
			rule.StemMasks[family] &= mask[0]
		}
	}
	return indexes
}

func (o *Overrides) terms(key OverrideKey) *Terms {
	index, known := o.Index[key]
	if !known {
		index = uint32(len(o.Keys))
		o.Index[key], o.Keys, o.Terms = index, append(o.Keys, key), append(o.Terms, Terms{})
	}
	return &o.Terms[index]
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
