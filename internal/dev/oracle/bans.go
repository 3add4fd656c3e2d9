package oracle

import (
	"slices"

	"github.com/weir/weir/policer"
)

// Ban adds to the list. A packet needs only one ban that holds, so the later of two ends wins.
func (m *Model) Ban(bans ...policer.Ban) { m.bans = append(m.bans, bans...) }

// Unban takes out the bans with these prefixes and sides.
func (m *Model) Unban(bans ...policer.Ban) {
	for _, gone := range bans {
		m.bans = slices.DeleteFunc(m.bans, func(b policer.Ban) bool { return b.Prefix == gone.Prefix && b.Dst == gone.Dst })
	}
}

func (m *Model) isBanned(p Packet) bool {
	if p.Unparsed && !p.Uncaptured && !p.Src.IsValid() {
		return len(m.bans) > 0
	}
	return slices.ContainsFunc(m.bans, func(b policer.Ban) bool {
		address := p.Src
		if b.Dst {
			address = p.Dst
		}
		return b.Prefix.Contains(address) && !isIn(m.policy.Protect, address) && (b.Until.IsZero() || m.now.Before(b.Until))
	})
}
