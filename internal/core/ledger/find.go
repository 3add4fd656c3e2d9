package ledger

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// A Finder reads the overrides of one rule by flow or group.
type Finder struct {
	ledger *Ledger
	rule   int
	format *table.KeyFormat
	read   map[uint32]*Record
	err    error
}

// Finder returns one for the rule at this position.
func (l *Ledger) Finder(rule int, format *table.KeyFormat) *Finder {
	return &Finder{ledger: l, rule: rule, format: format, read: map[uint32]*Record{}}
}

// Err reports an override that could not be read.
func (f *Finder) Err() error { return f.err }

// Naming returns the overrides that name exactly this flow or group.
func (f *Finder) Naming(flow policer.Flow) (found []*Record) {
	l, hash := f.ledger, hashGroup(f.rule, flow.Group)
	if flow.Group == "" {
		hash = hashFlow(f.rule, f.format, &flow)
	}
	for next := *l.bucket(hash); next != 0; {
		k := at(l, l.links, next-1)
		if next = k.next; k.hash != hash {
			continue
		}
		if held := at(l, l.records, k.id); held.removed || int(held.rule) != f.rule {
			continue
		}
		// In a long list the hash is taken for proof: reading one override too many does no harm.
		const longList = 64
		r := f.record(k.id)
		if flow.Group != "" && r.Group == flow.Group || flow.Group == "" && (len(r.Flows) > longList || slices.Contains(r.Flows, flow)) {
			found = append(found, r)
		}
	}
	return found
}

// GroupAccount returns the number of the account of an override's group.
func (f *Finder) GroupAccount(r *Record) uint32 { return at(f.ledger, f.ledger.records, r.ID).group }

func (f *Finder) record(id uint32) *Record {
	if f.read[id] == nil {
		r, s := &Record{ID: id}, at(f.ledger, f.ledger.records, id).span
		f.read[id], f.err = r, cmp.Or(f.err, r.UnmarshalBinary(f.ledger.textOf(s)))
	}
	return f.read[id]
}

// Around returns the overrides that name the flows or groups, and all that share a flow or a group
// with those, the oldest first. No other override can contradict one of them.
func (f *Finder) Around(flows []policer.Flow) (found []*Record) {
	asked, has := map[policer.Flow]bool{}, map[uint32]bool{}
	for waiting := slices.Clone(flows); len(waiting) > 0; waiting = waiting[1:] {
		if asked[waiting[0]] {
			continue
		}
		asked[waiting[0]] = true
		for _, r := range f.Naming(waiting[0]) {
			if !has[r.ID] {
				has[r.ID], found, waiting = true, append(found, r), append(waiting, Names(&r.Override)...)
			}
		}
	}
	slices.SortFunc(found, func(a, b *Record) int { return cmp.Compare(a.ID, b.ID) })
	return found
}

// Names returns an override's flows and its group.
func Names(o *policer.Override) []policer.Flow {
	if o.Group == "" {
		return o.Flows
	}
	return append(slices.Clip(o.Flows), policer.Flow{Group: o.Group})
}
