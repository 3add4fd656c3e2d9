package packet

import "net/netip"

// Unmap returns the IPv4 prefix that an IPv4-mapped one, such as ::ffff:192.0.2.1/128, means in a
// policy. All of ::ffff:0:0/96 stays IPv6: lists of bogus IPv6 sources hold it, and do not mean all of IPv4.
func Unmap(p netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if p.Bits() > mappedBits && p.Addr().Is4In6() {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p
}
