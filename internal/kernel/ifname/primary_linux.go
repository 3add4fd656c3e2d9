package ifname

import "github.com/vishvananda/netlink"

// Primary returns the name of the interface that answers to this one in the calling thread's
// network namespace. If none does, it returns the name as it is: the interface may come later.
func Primary(name string) string {
	if name == "" {
		return ""
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return name
	}
	return link.Attrs().Name
}
