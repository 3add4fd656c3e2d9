// Package table lays out a rule's flows in memory, byte for byte as the kernel program does.
// One piece of code therefore lists and resets the flows of both engines.
//
// A table is an array of sets. A set is a Header and 31 entries, and never crosses a page
// of PageBytes, so that one map lookup reaches all of it.
package table

import (
	"bytes"
	"unsafe"
)

const (
	// PageBytes is the size of a value in a table's BPF map.
	PageBytes = 8192
	// WayBits is the size of a set in entries, as a power of two. Way 0 holds the Header.
	WayBits = 5
	// Ways is the number of flows that a set holds.
	Ways = 1<<WayBits - 1
	// flowsPerSet is the mean load at max-flows. A set then overflows for 0.003% of flows.
	flowsPerSet = 16
)

// A Header is way 0 of a set. It has the layout of struct set in bpf/types.h.
type Header struct {
	// Tags holds a byte of each way's hash, and zero for a free way.
	Tags [Ways + 1]uint8
	Lock uint32
	// Touched means nothing. The kernel program writes it to fetch the cache line.
	Touched uint8
	Eviction
	// AdmittedUntilNanos is used only in the first set. See Table.Admission.
	AdmittedUntilNanos uint64
}

// FreeWay prefers the home, then its neighbour in memory. It returns zero if the set is full.
func (h *Header) FreeWay(home int) int {
	switch {
	case h.Tags[home] == 0:
		return home
	case home > 1 && h.Tags[home^1] == 0:
		return home ^ 1
	}
	return 1 + bytes.IndexByte(h.Tags[1:], 0)
}

// A Table is a view of the memory that holds sets or, for allowances that are never evicted,
// a plain array of entries.
type Table struct {
	Memory []byte
	// EntryShift is the size of an entry, as a power of two.
	EntryShift uint8
}

// Sets returns the number of sets for so many flows.
func Sets(maxFlows int) uint32 { return uint32((maxFlows + flowsPerSet - 1) / flowsPerSet) }

// Pages returns the number of pages for so many entries.
func Pages(entries uint64, entryShift uint8) uint32 {
	return uint32((entries<<entryShift + PageBytes - 1) / PageBytes)
}

// Len returns the number of entries, headers included.
func (t Table) Len() int { return len(t.Memory) >> t.EntryShift }

// Entry returns the entry with this index.
func (t Table) Entry(index int) *Entry {
	return (*Entry)(unsafe.Pointer(&t.Memory[index<<(t.EntryShift%64)]))
}

// HeaderIndex returns where a set's header lies. Way w of the set has that index XOR w. Headers
// lie at different offsets in their sets, or all would compete for the same few lines of a cache.
func HeaderIndex(set int) int { return set<<WayBits | set>>1&Ways }

// Header returns the header of the set that holds the entry with this index.
func (t Table) Header(index int) *Header {
	return (*Header)(unsafe.Pointer(t.Entry(HeaderIndex(index >> WayBits))))
}

// Clear makes an entry that no program is using as good as new.
func (t Table) Clear(index int) { clear(t.Memory[index<<t.EntryShift : (index+1)<<t.EntryShift]) }

// CopyFrom copies as much as fits of an array of entries that may be in use.
func (t Table) CopyFrom(old Table) {
	copy(t.Memory, old.Memory)
	for index := range min(t.Len(), old.Len()) {
		t.Entry(index).Head &^= locked // nobody would release a lock in the copy
	}
}
