package engine

import (
	"bytes"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/packet"
)

func (v *visit) header() *table.Header { return v.flows.Keyed.Header(v.place.Set) }

func (v *visit) way(way int) *table.Entry { return v.flows.Keyed.Entry(v.place.Set ^ way) }

func (v *visit) isIn(entry *table.Entry) bool {
	return entry.Key[0] == v.key.Words[0] && entry.Key[1] == v.key.Words[1] && entry.Kind() == v.key.Kind &&
		(!v.Rule.Key.Long || entry.Tail().Key == [3]uint64(v.key.Words[2:]))
}

// find sets the visit's entry. Under per: all that is always the first account.
func (v *visit) find(p *packet.Info, seed *compile.Seed) {
	v.inAccount = v.Rule.Sets == 0
	if v.inAccount {
		v.entry = v.flows.Accounts.Entry(0)
		return
	}
	v.Rule.Key.Make(&v.key, p)
	v.place = v.Rule.PlaceOf(&v.key, seed)
	v.entry = v.search()
}

func (v *visit) search() *table.Entry {
	if home := v.way(v.place.Home); v.isIn(home) {
		return home
	}
	tags := v.header().Tags[:]
	for way := 0; ; {
		next := bytes.IndexByte(tags[way+1:], v.place.Tag)
		if next < 0 {
			return nil
		}
		way += 1 + next
		if v.isIn(v.way(way)) {
			return v.way(way)
		}
	}
}

// fill gives a way to the flow. busyUntilNanos is the earliest that it can be clean.
func (v *visit) fill(way int, epoch uint32, busyUntilNanos uint64) {
	header := v.header()
	v.entry, header.Tags[way] = v.way(way), v.place.Tag
	*v.entry = table.Entry{Head: epoch | uint32(v.key.Kind), Key: [2]uint64(v.key.Words[:2])}
	v.entry.AddWeight(header.FirstWeight())
	v.entry.Pack(0, v.limitID)
	if v.Rule.Penalty.Nanos != 0 {
		v.entry.Tail().Strikes = 0
	}
	if v.Rule.Key.Long {
		v.entry.Tail().Key = [3]uint64(v.key.Words[2:])
	}
	header.BusyUntilNanos = min(header.BusyUntilNanos, busyUntilNanos)
}

func (v *visit) freeWay() int { return v.header().FreeWay(v.place.Home) }

// newWay returns a free way, or else the one whose flow is to be evicted.
func (v *visit) newWay(nowNanos uint64) int {
	if way := v.freeWay(); way != 0 {
		return way
	}
	if v.Rule.Admission.IntervalNanos != 0 {
		if way := v.lowestRanked(nowNanos); way != 0 {
			return way
		}
	}
	return table.Victim(&v.header().Eviction, residents{v, nowNanos}, v.place.Home, nowNanos)
}

// residents makes the flow's set a table.Residents.
type residents struct {
	*visit
	nowNanos uint64
}

func (r residents) Resident(way int) (cleanAtNanos uint64, weight uint32) {
	entry := r.way(way)
	if entry.PenaltyEnd(r.Rule.EntryShift) > r.nowNanos {
		return entry.KeptUntil(r.Rule.EntryShift), r.header().GreatestWeight()
	}
	return entry.KeptUntil(r.Rule.EntryShift), entry.Weight()
}

func (r residents) AddWeight(way int, weight uint32) {
	if entry := r.way(way); entry.PenaltyEnd(r.Rule.EntryShift) <= r.nowNanos {
		entry.AddWeight(weight)
	}
}
