// Package ifname turns an interface's alternative names into its own, which is the one that flows go by.
package ifname

import (
	"net/netip"
	"strings"
)

// InFlow is Primary for the interface in a flow's name: the value of interface=, or else the
// whole of a name that has no keys and is no address.
func InFlow(flow string) string {
	if !strings.Contains(flow, "=") {
		address, _, _ := strings.Cut(flow, "/")
		if _, err := netip.ParseAddr(address); err == nil {
			return flow
		}
		return Primary(flow)
	}
	parts := strings.Split(flow, ",")
	for i, part := range parts {
		key, name, _ := strings.Cut(part, "=")
		if strings.EqualFold(strings.TrimSpace(key), "interface") {
			parts[i] = key + "=" + Primary(strings.TrimSpace(name))
		}
	}
	return strings.Join(parts, ",")
}
