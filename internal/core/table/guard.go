package table

import (
	"math"
	"time"
)

// Penalized is the value of Tail.Strikes while a flow serves a penalty. The penalty ends at the
// entry's CleanAtNanos, so the flow then starts afresh, and whatever makes it clean pardons it.
const Penalized = math.MaxUint32

const (
	// Pardoned is the value of Tail.Strikes once a protected packet has ended a penalty.
	Pardoned = Penalized - 1
	// Immune is that of the flow's next record, which gets no strikes.
	Immune = Penalized - 2
)

// penaltyLeft returns how much longer the flow of an entry is held.
func (f *Flows) penaltyLeft(entry *Entry) time.Duration {
	if !f.HasPenalty || entry.Tail().Strikes != Penalized {
		return 0
	}
	return time.Duration(max(entry.CleanAtNanos, f.NowNanos) - f.NowNanos)
}

// Admission returns the state of a rule's new-flows, which the first set keeps for the whole table.
func (t Table) Admission() *uint64 { return &t.Header(0).AdmittedUntilNanos }

const (
	cameBackRank = 1 << 63
	// Each of a flow's first packets lets it be idle for a second longer than others.
	nanosPerPacket, creditedPackets = 1e9, 64
)

// Unranked is the Rank of a flow that came back and is not clean.
const Unranked = math.MaxUint64

// Rank orders the flows of a full set under new-flows, where even a clean flow loses something by
// being forgotten. The lowest goes: first the flows that were seen once, then the clean ones, and
// of each the longest idle. If all are Unranked, Victim decides.
func (s *Entry) Rank(penalized bool, nowNanos uint64) uint64 {
	switch {
	case !s.CameBack() && !penalized:
		return s.CleanAtNanos
	case s.CleanAtNanos <= nowNanos:
		return cameBackRank + s.CleanAtNanos + min(s.sentPackets(), creditedPackets)*nanosPerPacket
	}
	return Unranked
}

// CameBack reports whether the flow has sent more than one packet.
func (s *Entry) CameBack() bool { return s.sentPackets() > 1 }

func (s *Entry) sentPackets() uint64 {
	return uint64(s.Packets[Conformed]) + uint64(s.Packets[Exceeded])
}

// GreatestWeight is what a penalized flow weighs, so that it is the last to go.
func (e *Eviction) GreatestWeight() uint32 { return e.Least + weightBits }
