package oracle

import (
	"net/netip"
	"time"
)

// isDiscovery reports whether the packet is neighbour discovery of a usual size that stays on its link.
func (p Packet) isDiscovery() bool {
	if !p.NeighbourDiscovery {
		return false
	}
	isAdvertisement := p.ICMPType != nil && *p.ICMPType == 134
	onLink := p.Dst.IsLinkLocalMulticast() || p.Dst.IsLinkLocalUnicast() || p.Src.IsLinkLocalUnicast() ||
		netip.PrefixFrom(p.Src, 64).Contains(p.Dst)
	return onLink && (p.Size.Bytes <= 128 || isAdvertisement && p.Size.Bytes <= 1280)
}

// A discoveryLimit allows 20 units a second for each last byte of a source, and 100 for all.
type discoveryLimit struct {
	sources [256]secondsWorth
	total   secondsWorth
}

func (l *discoveryLimit) admits(p Packet, now time.Time) bool {
	units := (p.Size.Bytes + 127) / 128
	return l.sources[p.Src.As16()[15]].take(units, 20, now) && l.total.take(units, 100, now)
}

// A secondsWorth is a bucket that holds what its rate earns in a second.
type secondsWorth struct {
	used time.Duration
	last time.Time
}

func (b *secondsWorth) take(units uint64, perSecond time.Duration, now time.Time) bool {
	b.used, b.last = max(b.used-now.Sub(b.last), 0), now
	cost := time.Duration(units) * time.Second / perSecond
	if b.used+cost > time.Second {
		return false
	}
	b.used += cost
	return true
}
