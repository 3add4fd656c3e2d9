package userspace

import (
	"bytes"
	"hash/maphash"
	"math"
	"sync"

	"github.com/weir/weir/internal/compile"
	"github.com/weir/weir/internal/table"
)

// A keyTable is to a Limiter what a flow table is to an Engine: an array of sets, each with its
// own lock. It cannot be the same table, as the garbage collector must see the keys.
type keyTable[K comparable] struct {
	seed    maphash.Seed
	sets    []keySet[K]
	entries []keyEntry[K]
	// These run beside entries, for the algorithms that need them.
	windows []table.Window
	rings   []table.Ring
}

// A keySet fills one cache line. Its ways are taken in order, and never freed.
type keySet[K comparable] struct {
	mu sync.Mutex
	// tags holds a byte of each way's hash, and zero for a way not yet taken.
	tags  [table.Ways + 1]uint8
	lines *line[K]
	// first is the index of the set's first entry.
	first int
	_     [8]byte
}

type keyEntry[K comparable] struct {
	key K
	// offered counts the units that the key has asked for since it was last idle.
	offered        uint32
	chargedAtNanos uint64
	record         table.Record
}

func newKeyTable[K comparable](rule *compile.Rule, seed maphash.Seed) keyTable[K] {
	t := keyTable[K]{seed: seed, sets: make([]keySet[K], rule.Sets)}
	for i := range t.sets {
		t.sets[i].first = i * table.Ways
	}
	t.entries = make([]keyEntry[K], len(t.sets)*table.Ways)
	if rule.Algorithm >= compile.FixedWindow {
		t.windows = make([]table.Window, len(t.entries))
	}
	if rule.Algorithm == compile.SlottedWindow {
		t.rings = make([]table.Ring, len(t.entries))
	}
	return t
}

func (t *keyTable[K]) locate(key K) (set *keySet[K], tag uint8) {
	hash := maphash.Comparable(t.seed, key)
	return &t.sets[hash>>32*uint64(len(t.sets))>>32], max(uint8(hash), 1)
}

// bind points the meter at the key's entry, which it makes if need be. The set must be locked.
func (t *keyTable[K]) bind(m *meter, set *keySet[K], tag uint8, key K, nowNanos uint64) *keyEntry[K] {
	index := t.find(set, tag, key)
	if index < 0 {
		way := bytes.IndexByte(set.tags[:table.Ways], 0)
		if way < 0 {
			way = victim(t.entries[set.first:][:table.Ways], nowNanos)
		}
		index, set.tags[way] = set.first+way, tag
		// A clean record makes the rest of the old key's state mean nothing.
		t.entries[index] = keyEntry[K]{key: key}
	}
	entry := &t.entries[index]
	m.record = &entry.record
	if t.windows != nil {
		m.window = &t.windows[index]
	}
	if t.rings != nil {
		m.ring = &t.rings[index]
	}
	return entry
}

func (t *keyTable[K]) find(set *keySet[K], tag uint8, key K) (index int) {
	for way := 0; ; way++ {
		skipped := bytes.IndexByte(set.tags[way:], tag)
		if skipped < 0 {
			return -1
		}
		if way += skipped; t.entries[set.first+way].key == key {
			return set.first + way
		}
	}
}

// victim picks the way of a full set to reuse, as the engines do: the one that has been clean
// longest or, with none clean, the one that has offered least, oldest first.
func victim[K comparable](ways []keyEntry[K], nowNanos uint64) int {
	cleanest, lightest := 0, 0
	for way := range ways {
		entry, light := &ways[way], &ways[lightest]
		if entry.record.CleanAtNanos < ways[cleanest].record.CleanAtNanos {
			cleanest = way
		}
		if entry.offered < light.offered || entry.offered == light.offered && entry.chargedAtNanos < light.chargedAtNanos {
			lightest = way
		}
	}
	if ways[cleanest].record.CleanAtNanos <= nowNanos {
		return cleanest
	}
	return lightest
}

// offer notes a request, and returns the time as of which to judge it. Callers read the clock
// before they get the lock, so even the real time can seem to run backwards.
func (e *keyEntry[K]) offer(nowNanos, units uint64, limit *compile.Limit) uint64 {
	if e.record.CleanAtNanos+limit.Depth.Nanos <= nowNanos {
		e.offered = 0
	}
	e.offered = uint32(min(uint64(e.offered)+units, math.MaxUint32))
	return max(e.chargedAtNanos, nowNanos)
}
