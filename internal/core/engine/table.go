package engine

import (
	"bytes"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
)

// A place is where a key's hash sends it.
type place struct {
	// set is the index of the set's header, and home the way that the flow takes if it can.
	set, home int
	tag       uint8
}

// placeOf hashes with NH, as UMAC does, so that colliding keys cannot be chosen without the seed.
func placeOf(key *table.Key, rule *compile.Rule, seed *compile.Seed) place {
	hash := mix(key.Words[0], seed[0]) + mix(key.Words[1], seed[1])
	if rule.Key.Long {
		hash += mix(key.Words[2], seed[2]) + mix(key.Words[3], seed[3]) + mix(key.Words[4], seed[4])
	}
	hash = (hash ^ hash>>32) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32) * 0xd6e8feb86659fd93
	return place{
		set:  int(hash>>32*uint64(rule.Sets)>>32) << table.WayBits,
		home: 1 + int(hash>>16&0xffff*table.Ways>>16),
		tag:  max(uint8(hash>>8), 1),
	}
}

func mix(word, secret uint64) uint64 {
	return uint64(uint32(word)+uint32(secret)) * uint64(uint32(word>>32)+uint32(secret>>32))
}

func (v *visit) header() *table.Header { return v.flows.Keyed.Header(v.place.set) }

func (v *visit) way(way int) *table.Slot { return v.flows.Keyed.Slot(v.place.set + way) }

func (v *visit) isIn(slot *table.Slot) bool {
	return slot.Key[0] == v.key.Words[0] && slot.Key[1] == v.key.Words[1] && slot.Kind() == v.key.Kind &&
		(!v.Rule.Key.Long || slot.Tail().Key == [3]uint64(v.key.Words[2:]))
}

// find returns the flow's slot, or nil.
func (v *visit) find() *table.Slot {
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

// insert gives the flow a slot, and reports whether that cost another flow its record.
func (v *visit) insert(nowNanos uint64) (evicted bool) {
	header := v.header()
	way := v.freeWay()
	if way == 0 {
		way = v.victim(nowNanos)
	}
	v.slot, header.Tags[way] = v.way(way), v.place.tag
	evicted = v.slot.CleanAtNanos > nowNanos

	*v.slot = table.Slot{Label: v.stamp | uint32(v.key.Kind), Key: [2]uint64(v.key.Words[:2])}
	v.slot.Pack(0, v.LimitID)
	if v.Rule.Key.Long {
		v.slot.Tail().Key = [3]uint64(v.key.Words[2:])
	}
	busyNanos := v.Rule.WindowNanos
	if busyNanos == 0 {
		busyNanos = v.firstUnits * v.Limit.Unit.Nanos
	}
	header.BusyUntilNanos = min(header.BusyUntilNanos, nowNanos+busyNanos)
	return evicted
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

// idleNanos is how long a flow in another's home must have been clean to give it up at once.
const idleNanos = 1e9

// victim picks the way of a full set to reuse: the one that has been clean longest or, with none
// clean, the one that has offered least. It settles for the first flow of a single packet that is
// as clean as any, so that a flood of new sources costs one probe each.
func (v *visit) victim(nowNanos uint64) int {
	if v.way(v.place.home).CleanAtNanos+idleNanos <= nowNanos {
		return v.place.home
	}
	header := v.header()
	noneClean := nowNanos < header.BusyUntilNanos
	way := int(header.Hand)
	cleanest, cleanAtNanos := 0, ^uint64(0)
	lightest, offered := 0, 256
	for range table.Ways {
		way = way%table.Ways + 1
		slot := v.way(way)
		if slot.Offered <= 1 && (noneClean || slot.CleanAtNanos <= nowNanos) {
			header.Hand = uint32(way)
			return way
		}
		if slot.CleanAtNanos < cleanAtNanos {
			cleanest, cleanAtNanos = way, slot.CleanAtNanos
		}
		if int(slot.Offered) < offered {
			lightest, offered = way, int(slot.Offered)
		}
	}
	header.BusyUntilNanos = cleanAtNanos
	if cleanAtNanos <= nowNanos {
		return cleanest
	}
	header.Hand = uint32(lightest)
	return lightest
}
