package engine

import (
	"bytes"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/packet"
)

// A place is where a key's hash sends it.
type place struct {
	// set is the index of the set's header, and home the way that the flow takes if it can.
	set, home int
	tag       uint8
}

// placeOf hashes with NH, as UMAC does, so that colliding keys cannot be chosen without the seed.
func placeOf(key *table.Key, rule *compile.Rule, seed *compile.Seed) place {
	hash := mix(key.Words[0], seed[0])
	if key.Words[1] != 0 {
		hash += mix(key.Words[1], seed[1])
	}
	if rule.Key.Long {
		hash += mix(key.Words[2], seed[2]) + mix(key.Words[3], seed[3]) + mix(key.Words[4], seed[4])
	}
	hash = (hash ^ hash>>32) * 0x9e3779b97f4a7c15
	home := uint64(uint32(hash>>32^hash)) * table.Ways
	return place{
		set:  table.HeaderIndex(int(hash >> 32 * uint64(rule.Sets) >> 32)),
		home: 1 + int(home>>32),
		// Zero is the tag of a free way.
		tag: 1 + uint8(uint64(uint32(home))*255>>32),
	}
}

func mix(word, secret uint64) uint64 {
	return uint64(uint32(word)+uint32(secret)) * uint64(uint32(word>>32)+uint32(secret>>32))
}

func (v *visit) header() *table.Header { return v.flows.Keyed.Header(v.place.set) }

func (v *visit) way(way int) *table.Entry { return v.flows.Keyed.Entry(v.place.set ^ way) }

func (v *visit) isIn(entry *table.Entry) bool {
	return entry.Key[0] == v.key.Words[0] && entry.Key[1] == v.key.Words[1] && entry.Kind() == v.key.Kind &&
		(!v.Rule.Key.Long || entry.Tail().Key == [3]uint64(v.key.Words[2:]))
}

// find sets the visit's entry. Under per: all that is always the first account.
func (v *visit) find(p *packet.Info, seed *compile.Seed) {
	if v.inAccount = v.Rule.Sets == 0; v.inAccount {
		v.entry = v.flows.Accounts.Entry(0)
		return
	}
	v.Rule.Key.Make(&v.key, p)
	v.place = placeOf(&v.key, v.Rule, seed)
	v.entry = v.search()
}

func (v *visit) search() *table.Entry {
	if home := v.way(v.place.home); v.isIn(home) {
		return home
	}
	tags := v.header().Tags[:]
	for way := 0; ; {
		next := bytes.IndexByte(tags[way+1:], v.place.tag)
		if next < 0 {
			return nil
		}
		if way += 1 + next; v.isIn(v.way(way)) {
			return v.way(way)
		}
	}
}

// fill gives a way to the flow. busyUntilNanos is the earliest that it can be clean.
func (v *visit) fill(way int, epoch uint32, busyUntilNanos uint64) {
	header := v.header()
	v.entry, header.Tags[way] = v.way(way), v.place.tag
	*v.entry = table.Entry{Head: epoch | uint32(v.key.Kind), Key: [2]uint64(v.key.Words[:2])}
	v.entry.AddWeight(header.FirstWeight())
	v.entry.Pack(0, v.limitID)
	if v.Rule.Key.Long {
		v.entry.Tail().Key = [3]uint64(v.key.Words[2:])
	}
	header.BusyUntilNanos = min(header.BusyUntilNanos, busyUntilNanos)
}

// freeWay prefers the home, then its neighbour in memory. It returns zero if the set is full.
func (v *visit) freeWay() int {
	tags, home := &v.header().Tags, v.place.home
	switch {
	case tags[home] == 0:
		return home
	case home > 1 && tags[home^1] == 0:
		return home ^ 1
	}
	return 1 + bytes.IndexByte(tags[1:], 0)
}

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
	return table.Victim(&v.header().Eviction, v, v.place.home, nowNanos)
}

// Resident and AddWeight make the flow's set table.Residents.
func (v *visit) Resident(way int) (cleanAtNanos uint64, weight uint32) {
	entry := v.way(way)
	if v.wasPenalized(entry) {
		return entry.CleanAtNanos, v.header().GreatestWeight()
	}
	return entry.CleanAtNanos, entry.Weight()
}

func (v *visit) AddWeight(way int, weight uint32) {
	if entry := v.way(way); !v.wasPenalized(entry) {
		entry.AddWeight(weight)
	}
}
