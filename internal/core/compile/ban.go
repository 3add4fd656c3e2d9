package compile

import (
	"errors"
	"net/netip"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// ErrBansFull refuses bans that would pass policer.MaxBans.
var ErrBansFull = errors.New("the list holds at most 1,000,000 bans, so nothing was banned: unban some, " +
	"or merge neighbours into shorter prefixes")

// A BanShape is a prefix length and flags, as enum ban_shape in bpf/bans.h. Zero is none.
type BanShape uint64

const (
	banLength BanShape = 0xff
	banDst    BanShape = 1 << 8
	banIPv4   BanShape = 1 << 9
	banIPv6   BanShape = 1 << 10
)

// Family returns the IP version of the bans that have the shape.
func (s BanShape) Family() packet.Family {
	if s&banIPv6 != 0 {
		return packet.IPv6
	}
	return packet.IPv4
}

// Field returns the address of a packet that bans of the shape name.
func (s BanShape) Field() policer.Fields {
	if s&banDst != 0 {
		return policer.PerDst
	}
	return policer.PerSrc
}

// Key returns the ban of this shape that would drop a packet of its family with these addresses.
func (s BanShape) Key(src, dst packet.Address) BanKey {
	if s&banDst != 0 {
		src = dst
	}
	return BanKey{src.And(packet.Mask(int(s & banLength))), s}
}

// A BanKey has the layout of struct ban_key in bpf/bans.h.
type BanKey struct {
	Address packet.Address
	Shape   BanShape
}

// KeyOfBan returns the key of a valid ban.
func KeyOfBan(b policer.Ban) BanKey {
	prefix := packet.Unmap(b.Prefix)
	address, family := packet.AddressOf(prefix.Addr())
	shape := banIPv4<<family | BanShape(prefix.Bits())
	if b.Dst {
		shape |= banDst
	}
	return BanKey{address, shape}
}

// Ban is the inverse of KeyOfBan, and has no end.
func (k BanKey) Ban() policer.Ban {
	return policer.Ban{Prefix: netip.PrefixFrom(k.Address.Addr(k.Shape.Family()), int(k.Shape&banLength)), Dst: k.Shape&banDst != 0}
}

// EndOfBan returns when a ban ends on this clock.
func (c Clock) EndOfBan(b policer.Ban) uint64 {
	if b.Until.IsZero() {
		return Never
	}
	return c.Nanos(b.Until)
}

// CheckBans returns what is wrong with the first ban that is not valid.
func CheckBans(bans []policer.Ban) error {
	for _, b := range bans {
		if err := b.Validate(); err != nil {
			return err
		}
	}
	return nil
}
