package policer

import (
	"net/netip"
	"slices"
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

func isMapped(p netip.Prefix) bool { return packet.Unmap(p) != p }

// unmapPrefixes returns the list itself if it has no IPv4-mapped address, and otherwise a copy.
func unmapPrefixes(prefixes []netip.Prefix) []netip.Prefix {
	if !slices.ContainsFunc(prefixes, isMapped) {
		return prefixes
	}
	plain := make([]netip.Prefix, len(prefixes))
	for i, p := range prefixes {
		plain[i] = packet.Unmap(p)
	}
	return plain
}

// isMapped reports whether the flow names IPv4 packets by an IPv4-mapped address. Beside a real
// IPv6 address, a mapped one can only be that of an IPv6 packet.
func (f Flow) isMapped() bool {
	is6 := func(p netip.Prefix) bool { return packet.Unmap(p).Addr().Is6() }
	return (isMapped(f.Src) || isMapped(f.Dst)) && !is6(f.Src) && !is6(f.Dst)
}

// unmapped returns the IPv4 flow that a mapped one means, and any other as it is.
func (f Flow) unmapped() Flow {
	if f.isMapped() {
		f.Src, f.Dst = packet.Unmap(f.Src), packet.Unmap(f.Dst)
	}
	return f
}

// unmapFlow also cuts a mapped flow to the rule's prefix lengths.
func (r *Rule) unmapFlow(f Flow) Flow {
	if f.isMapped() {
		f = f.unmapped()
		f.Src, f.Dst = r.mask(f.Src), r.mask(f.Dst)
	}
	return f
}

// unmap turns the rule's IPv4-mapped addresses into IPv4, in copies of the lists that have any.
//
// The first release matched no IPv4 packet by a mapped address, so its policies may override a flow
// under both spellings. The plain one was in force and stays; unmap returns those that it drops.
func (r *Rule) unmap(from *origin) (dropped []Flow) {
	r.Match.Src, r.Match.Dst = unmapPrefixes(r.Match.Src), unmapPrefixes(r.Match.Dst)
	if r.Match.Not != nil {
		not := r.Match.ownNot()
		not.Src, not.Dst = unmapPrefixes(not.Src), unmapPrefixes(not.Dst)
	}
	if !slices.ContainsFunc(r.Overrides, func(o Override) bool { return slices.ContainsFunc(o.Flows, Flow.isMapped) }) {
		return nil
	}
	named := map[target]bool{}
	for _, o := range r.Overrides {
		for _, f := range o.Flows {
			named[targetOf(&f, !o.Until.IsZero())] = true
		}
	}
	all, places := r.Overrides, from.overrides
	r.Overrides, from.overrides = nil, nil
	for i, o := range all {
		var flows []Flow
		for _, f := range o.Flows {
			plain := r.unmapFlow(f)
			if t := targetOf(&plain, !o.Until.IsZero()); plain != f && named[t] {
				dropped = append(dropped, f)
			} else {
				named[t], flows = true, append(flows, plain)
			}
		}
		if len(flows) == 0 && len(o.Flows) > 0 {
			continue
		}
		o.Flows = flows
		if r.Overrides = append(r.Overrides, o); i < len(places) {
			from.overrides = append(from.overrides, places[i])
		}
	}
	return dropped
}
