package table

import (
	"unsafe"

	"github.com/weir/weir/policer"
)

// Slot sizes, as powers of two.
const (
	// NarrowSlot holds a bucket with a key of at most one address.
	NarrowSlot = 6
	// WideSlot adds the Tail: the rest of a long key, and a Window.
	WideSlot = 7
	// RingSlot adds a Ring.
	RingSlot = 8
)

// A Slot is one flow's first cache line. It has the layout of struct slot in bpf/types.h.
type Slot struct {
	// Version is odd while a CPU holds the slot's lock.
	Version uint16
	// Offered counts the flow's recent packets up to 255. The least is evicted first.
	Offered uint8
	// Touched means nothing. The kernel program writes it to fetch the cache line.
	Touched uint8
	// Label holds the Stamp over the Kind.
	Label uint32
	Record
	// Bytes and Packets count conforming packets, then excess ones.
	// The top bits of Bytes take the carry from Packets.
	Bytes   [2]uint64
	Packets [2]uint32
	Key     [2]uint64
}

// KindBits is the number of a label's bits that a stamp leaves clear.
const KindBits = 2

// Kind returns the kind of the slot's key, or zero for a free or shared slot.
func (s *Slot) Kind() Kind { return Kind(s.Label % (1 << KindBits)) }

// Stamp says under which policy the slot's limit was chosen. See compile.Stamp.
func (s *Slot) Stamp() uint32 { return s.Label - uint32(s.Kind()) }

// A Record is the state that every algorithm has.
type Record struct {
	// CleanAtNanos is when the flow will have nothing on record, rounded up. From then on
	// the rest of its state means nothing.
	CleanAtNanos uint64
	// Packed holds the Remainder over the LimitID.
	Packed uint64
}

// LimitIDBits is the width of a limit's id.
const LimitIDBits = 24

// LimitID returns the limit under which the record was made.
func (r *Record) LimitID() uint32 { return uint32(r.Packed & (1<<LimitIDBits - 1)) }

// Remainder returns the part of a nanosecond that a bucket's CleanAtNanos was rounded up
// from, in units of 1/Limit.Units.
func (r *Record) Remainder() uint64 { return r.Packed >> LimitIDBits }

// Pack sets the Remainder and the LimitID.
func (r *Record) Pack(remainder uint64, limitID uint32) {
	r.Packed = remainder<<LimitIDBits | uint64(limitID)
}

// A Tail follows the Slot in wide slots.
type Tail struct {
	Key [3]uint64
	Window
	Touched uint64
}

// A Window is the state of the window algorithms.
type Window struct {
	StartNanos uint64
	// Current and Previous are what was charged in this window and the one before.
	// With a Ring, Current is all that was charged since the flow was last clean.
	Current, Previous uint64
}

// A Ring follows the Tail in the slots of a slotted sliding window.
type Ring struct {
	// Head is the sub-window of the latest charge.
	Head uint64
	// Booked holds, for each sub-window, the running total that was booked by its last end.
	Booked [16]uint64
}

// Tail returns the rest of a slot that is at least a WideSlot.
func (s *Slot) Tail() *Tail { return (*Tail)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s))) }

// Ring returns the end of a RingSlot.
func (s *Slot) Ring() *Ring {
	return (*Ring)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s)+unsafe.Sizeof(Tail{})))
}

// The two counters of a slot.
const (
	Conformed = 0
	Exceeded  = 1
)

const carryShift = 54

// Add counts traffic as Conformed or Exceeded.
func (s *Slot) Add(counter int, packets, bytes uint32) {
	s.Bytes[counter] += uint64(bytes)
	if s.Packets[counter] += packets; s.Packets[counter] < packets {
		s.Bytes[counter] += 1 << carryShift
	}
}

// Count returns the traffic that was counted as Conformed or Exceeded.
func (s *Slot) Count(counter int) policer.Count {
	bytes := s.Bytes[counter]
	return policer.Count{
		Packets: bytes>>carryShift<<32 | uint64(s.Packets[counter]),
		Bytes:   bytes & (1<<carryShift - 1),
	}
}
