package compile

import (
	"errors"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// The most that one packet or aggregate is charged. They keep its cost within 64 bits.
const (
	MaxChargeBytes   = 1<<24 - 1
	maxChargePackets = 1<<15 - 1
)

// A Span is an exact length of time: Nanos plus Remainder/Limit.Units nanoseconds.
type Span struct{ Nanos, Remainder uint64 }

// Ceil returns the span in nanoseconds, rounded up.
func (s Span) Ceil() uint64 { return s.Nanos + min(s.Remainder, 1) }

// Less compares spans of one limit.
func (s Span) Less(t Span) bool {
	return s.Nanos < t.Nanos || s.Nanos == t.Nanos && s.Remainder < t.Remainder
}

// A Limit is a rate with its burst or window. It has the layout of struct limit in bpf/types.h.
type Limit struct {
	// Units per Nanos is the rate in lowest terms. A unit is a packet or a byte.
	Units, Nanos uint64
	// Unit is the time that one unit takes.
	Unit Span
	// Depth is the time that a bucket takes to refill, or the length of a window.
	Depth Span
	// Allowance is the burst, or what a window admits, in units.
	Allowance uint64
	// MemoryNanos is the longest that a charge can stay on record.
	MemoryNanos uint64
}

// NewLimit compiles a limit whose defaults are filled in.
func NewLimit(source policer.Limit) Limit {
	l := Limit{Allowance: Allowance(source)}
	l.Units, l.Nanos = source.Rate.Ratio()
	l.Unit = Span{l.Nanos / l.Units, l.Nanos % l.Units}

	maxCharge := uint64(maxChargePackets)
	if source.Rate.InBytes() {
		maxCharge = MaxChargeBytes
	}
	if algorithmOf(&source) >= FixedWindow {
		l.Depth.Nanos = uint64(source.Window)
		l.MemoryNanos = (maxCharge/l.Allowance + 3) * l.Depth.Nanos
	} else {
		l.Depth = l.TimeFor(l.Allowance)
		// No token bucket's max-delay is longer than an hour.
		l.MemoryNanos = l.Depth.Ceil() + l.TimeFor(maxCharge).Ceil() + uint64(time.Hour)
	}
	return l
}

// Allowance returns the most units that a flow may send at once under a limit whose defaults
// are filled in: a bucket's burst, or rate × window rounded down.
func Allowance(source policer.Limit) uint64 {
	if source.Window == 0 {
		return max(source.Burst.Packets, source.Burst.Bytes)
	}
	units, nanos := source.Rate.Ratio()
	high, low := bits.Mul64(units, uint64(source.Window))
	allowance, _ := bits.Div64(high, low, nanos)
	return allowance
}

// OverrideAllowance returns that of an override which limits. Both it and its rule have their defaults.
func OverrideAllowance(r policer.Rule, o policer.Override) uint64 {
	r.Rate, r.Burst = o.Rate, o.Burst
	return Allowance(r.Limit)
}

// TimeFor returns the time that so many units take at the rate.
func (l *Limit) TimeFor(units uint64) Span {
	if units == 1 {
		return l.Unit
	}
	span := Span{Nanos: units * l.Unit.Nanos}
	if l.Unit.Remainder != 0 {
		high, low := bits.Mul64(units, l.Unit.Remainder)
		nanos, remainder := bits.Div64(high, low, l.Units)
		span = Span{span.Nanos + nanos, remainder}
	}
	return span
}

// UnitsIn returns the units that a span is worth, rounded up.
func (l *Limit) UnitsIn(s Span) uint64 {
	high, low := bits.Mul64(s.Nanos, l.Units)
	low, carry := bits.Add64(low, s.Remainder, 0)
	units, rest := bits.Div64(high+carry, low, l.Nanos)
	return units + min(rest, 1)
}

// Add returns the sum of two spans.
func (l *Limit) Add(a, b Span) Span {
	sum := Span{a.Nanos + b.Nanos, a.Remainder + b.Remainder}
	if sum.Remainder >= l.Units {
		sum = Span{sum.Nanos + 1, sum.Remainder - l.Units}
	}
	return sum
}

// limitIDs gives equal limits one id, and keeps an id's meaning for as long as a slot may
// refer to it: converting a flow to a new limit needs the old one.
type limitIDs struct {
	limits      []Limit
	freeAtNanos []uint64
	ids         map[Limit]uint32
	free        []uint32
}

// changeNanos allows for the time between compiling a policy and swapping it in.
const changeNanos = uint64(time.Hour)

func newLimitIDs(old *Registry, nowNanos uint64) *limitIDs {
	l := &limitIDs{limits: slices.Clone(old.Limits), freeAtNanos: slices.Clone(old.FreeAtNanos), ids: map[Limit]uint32{}}
	for id, limit := range l.limits {
		if l.freeAtNanos[id] == 0 {
			l.freeAtNanos[id] = nowNanos + min(limit.MemoryNanos+changeNanos, math.MaxUint64-nowNanos)
		}
		if l.freeAtNanos[id] < nowNanos {
			l.free = append(l.free, uint32(id))
		} else {
			l.ids[limit] = uint32(id)
		}
	}
	return l
}

func (l *limitIDs) id(source policer.Limit) uint32 {
	limit := NewLimit(source)
	id, known := l.ids[limit]
	switch {
	case known:
	case len(l.free) > 0:
		id, l.free = l.free[0], l.free[1:]
		l.limits[id], l.ids[limit] = limit, id
	default:
		id = uint32(len(l.limits))
		l.limits, l.freeAtNanos, l.ids[limit] = append(l.limits, limit), append(l.freeAtNanos, 0), id
	}
	l.freeAtNanos[id] = 0
	return id
}

func (l *limitIDs) finish(registry *Registry) error {
	if len(l.limits) > 1<<table.LimitIDBits {
		return errors.New("over 16 million different limits were in use recently; detach, then attach again")
	}
	registry.Limits, registry.FreeAtNanos = l.limits, l.freeAtNanos
	return nil
}
