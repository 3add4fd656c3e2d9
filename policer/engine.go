package policer

import (
	"fmt"
	"time"
)

// An Engine judges packets by a policy, in the order of their arrival.
type Engine interface {
	// Judge charges and counts the packet and says what becomes of it.
	// It neither changes nor keeps the packet's data.
	Judge(Packet) (Decision, error)
}

// A Verdict is what a policy makes of a packet.
type Verdict uint8

// The verdicts. Of several, the greatest holds.
const (
	Pass Verdict = iota
	Mark
	Delay
	Drop
)

// String returns pass, mark, delay or drop.
func (v Verdict) String() string {
	if v > Drop {
		return fmt.Sprintf("verdict %d", uint8(v))
	}
	return [...]string{"pass", "mark", "delay", "drop"}[v]
}

// A Decision is an engine's answer for one packet.
type Decision struct {
	// Rule names the first rule that asked for the verdict. It is empty for Pass,
	// and for a packet that was dropped as banned or unparsed.
	Rule string
	// Delay is how long after its arrival the packet leaves.
	Delay time.Duration
	// Size is what the packet counts as: from its IP header on, and an aggregate
	// as all of its segments.
	Size Count
	// Mark holds the firewall mark bits to set, and MarkMask selects them.
	Mark, MarkMask uint32
	// TOS holds the bits to set in the IPv4 TOS or IPv6 traffic class octet (six of DSCP,
	// then two of ECN), and TOSMask selects them.
	TOS, TOSMask uint8
	Verdict      Verdict
	// Monitor says that the decision is only counted: the packet passes unchanged. It is
	// never set with Banned.
	Monitor bool
	// Banned says that a [Ban] dropped the packet, so that no rule saw it.
	Banned bool
}

// Forwarded reports whether the packet goes on its way, now or after its delay.
func (d Decision) Forwarded() bool { return d.Verdict != Drop || d.Monitor }
