package policer

import (
	"net/netip"
	"strings"

	"go4.org/netipx"

	"github.com/weir/weir/internal/packet"
)

// parseAddresses reads an address, a prefix, or a range such as 192.0.2.10-192.0.2.20, as the
// fewest prefixes that cover exactly that.
func parseAddresses(text string) ([]netip.Prefix, error) {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, err := netip.ParseAddr(strings.TrimSpace(firstText))
	if err != nil || firstText == text {
		prefix, err := parsePrefix(text)
		return []netip.Prefix{packet.Unmap(prefix)}, err
	}
	last, _ := netip.ParseAddr(strings.TrimSpace(lastText))
	span := netipx.IPRangeFrom(first, last)
	if !span.IsValid() || first.Is4In6() != last.Is4In6() || first.Zone()+last.Zone() != "" {
		return nil, invalidf("%s is not a range: write both ends in full, the lower first, like 192.0.2.10-192.0.2.20", quote(text))
	}
	return unmapPrefixes(span.Prefixes()), nil
}
