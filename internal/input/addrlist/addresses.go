// Package addrlist reads addresses, prefixes and ranges, and the lines of lists as they are published.
package addrlist

import (
	"net"
	"net/netip"
	"strings"

	"go4.org/netipx"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/packet"
)

// ParsePrefix reads an address or a prefix, and clears the bits past its length. An IPv4 prefix may have a netmask.
func ParsePrefix(text string) (netip.Prefix, error) {
	if address, length, hasLength := strings.Cut(text, "/"); hasLength {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			return prefix.Masked(), nil
		}
		addr, _ := netip.ParseAddr(address)
		mask, _ := netip.ParseAddr(length)
		if addr.Is4() && mask.Is4() {
			// As a wildcard mask, 0.0.0.0 is one host, and as a netmask all of them.
			if ones, _ := net.IPMask(mask.AsSlice()).Size(); ones > 0 {
				return addr.Prefix(ones)
			}
			return netip.Prefix{}, input.Errorf("%s has no netmask like 255.255.255.0: write the prefix's length, like %s/24",
				input.Quote(text), addr)
		}
	} else if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	return netip.Prefix{}, input.Errorf("%s is not an address or prefix: write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/48",
		input.Quote(text))
}

// Parse reads an address, a prefix, or a range such as 192.0.2.10-192.0.2.20, as the
// fewest prefixes that cover exactly that.
func Parse(text string) ([]netip.Prefix, error) {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, err := netip.ParseAddr(strings.TrimSpace(firstText))
	if err != nil || firstText == text {
		prefix, err := ParsePrefix(text)
		return []netip.Prefix{packet.Unmap(prefix)}, err
	}
	last, _ := netip.ParseAddr(strings.TrimSpace(lastText))
	span := netipx.IPRangeFrom(first, last)
	if !span.IsValid() || first.Is4In6() != last.Is4In6() || first.Zone()+last.Zone() != "" {
		return nil, input.Errorf("%s is not a range: write both ends in full, the lower first, like 192.0.2.10-192.0.2.20",
			input.Quote(text))
	}
	prefixes := span.Prefixes()
	for i, p := range prefixes {
		prefixes[i] = packet.Unmap(p)
	}
	return prefixes, nil
}

// IsPrefix reports whether ParsePrefix reads the word.
func IsPrefix(word string) bool {
	_, err := ParsePrefix(word)
	return err == nil
}

func isAddresses(word string) bool {
	_, err := Parse(word)
	return err == nil
}
