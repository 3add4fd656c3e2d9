// Package table lays out a rule's flows in memory, byte for byte as the kernel program does.
// One piece of code therefore lists and resets the flows of both engines.
//
// A table is an array of sets. A set is a Header followed by 31 slots, and never crosses a page
// of PageBytes, so that one map lookup reaches all of it.
package table

import "unsafe"

const (
	// PageBytes is the size of a value in a table's BPF map.
	PageBytes = 8192
	// WayBits is the size of a set in slots, as a power of two. Way 0 holds the Header.
	WayBits = 5
	// Ways is the number of flows that a set holds.
	Ways = 1<<WayBits - 1
	// flowsPerSet is the mean load at max-flows. A set then overflows for 0.003% of flows.
	flowsPerSet = 16
)

// A Header starts each set. It has the layout of struct set in bpf/types.h.
type Header struct {
	// Tags holds a byte of each way's hash, and zero for a free way.
	Tags [Ways + 1]uint8
	Lock uint32
	// Hand is the way that was last evicted. The search for a victim starts after it.
	Hand uint32
	// BusyUntilNanos is a time before which no slot of the set is clean.
	BusyUntilNanos uint64
	// Touched is as in a Slot.
	Touched uint64
}

// A Table is a view of the memory that holds sets or, for allowances that are never evicted,
// a plain array of slots.
type Table struct {
	Memory []byte
	// SlotShift is the size of a slot, as a power of two.
	SlotShift uint8
}

// Sets returns the number of sets for so many flows.
func Sets(maxFlows int) uint32 { return uint32((maxFlows + flowsPerSet - 1) / flowsPerSet) }

// Pages returns the number of pages for so many slots.
func Pages(slots uint64, slotShift uint8) uint32 {
	return uint32((slots<<slotShift + PageBytes - 1) / PageBytes)
}

// Len returns the number of slots, headers included.
func (t Table) Len() int { return len(t.Memory) >> t.SlotShift }

// Slot returns the slot with this index.
func (t Table) Slot(index int) *Slot {
	return (*Slot)(unsafe.Pointer(&t.Memory[index<<(t.SlotShift%64)]))
}

// Header returns the header of the set that holds the slot with this index.
func (t Table) Header(index int) *Header { return (*Header)(unsafe.Pointer(t.Slot(index &^ Ways))) }

// Clear makes a slot that no program is using as good as new.
func (t Table) Clear(index int) { clear(t.Memory[index<<t.SlotShift : (index+1)<<t.SlotShift]) }

// CopyFrom copies a smaller array of slots that may be in use.
func (t Table) CopyFrom(old Table) {
	copy(t.Memory, old.Memory)
	for index := range old.Len() {
		t.Slot(index).Version = 0 // nobody would release a lock in the copy
	}
}
