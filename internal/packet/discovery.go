package packet

// DiscoveryBytes is the most that a packet of neighbour discovery takes, unless it is a router's advertisement.
const DiscoveryBytes = 128

// isDiscovery judges the ICMPv6 message at the offset. An extension header could route the packet on.
func (p *parser) isDiscovery(icmpType, hopLimit uint8) bool {
	const routerAdvertisement, maxAdvertisementBytes = 134, 1280
	start, mostBytes := int(p.info.IPOffset), DiscoveryBytes
	if icmpType == routerAdvertisement {
		mostBytes = maxAdvertisementBytes
	}
	return icmpType >= 133 && icmpType <= 137 && hopLimit == 255 && p.offset == start+40 && p.end-start <= mostBytes && p.info.staysOnLink()
}

// staysOnLink relies on this: no router forwards to a link's multicast group, or from or to a link-local
// address. Neighbours also ask and answer between their global addresses, which then share a /64.
func (i *Info) staysOnLink() bool {
	const linkLocal = 0xfe80 >> 6
	return i.Dst[0]>>48&0xff0f == 0xff02 || i.Src[0]>>54 == linkLocal || i.Dst[0]>>54 == linkLocal || i.Src[0] == i.Dst[0]
}
