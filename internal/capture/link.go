package capture

import (
	"fmt"

	"github.com/weir/weir/policer"
)

// A LinkType is a number from tcpdump.org's list of link headers.
type LinkType uint16

// The link types that are usual for the links that the engines read.
const (
	LinkTypeNull     LinkType = 0
	LinkTypeEthernet LinkType = 1
	LinkTypePPP      LinkType = 9
	LinkTypeRaw      LinkType = 101
	LinkTypeSLL      LinkType = 113
	LinkTypeSLL2     LinkType = 276
	// A Reader hands over the packets of LinkTypeNFLOG as SLL2.
	LinkTypeNFLOG LinkType = 239
)

var links = map[LinkType]policer.Link{
	LinkTypeEthernet: policer.LinkEthernet,
	LinkTypeSLL:      policer.LinkSLL,
	LinkTypeSLL2:     policer.LinkSLL2,
	LinkTypeNFLOG:    policer.LinkSLL2,
	LinkTypeNull:     policer.LinkNull,
	108:              policer.LinkNull, // OpenBSD's loop
	LinkTypePPP:      policer.LinkPPP,
	LinkTypeRaw:      policer.LinkIP,
	12:               policer.LinkIP, // the older number of raw IP
	14:               policer.LinkIP, // and OpenBSD's
	228:              policer.LinkIP, // IPv4 only
	229:              policer.LinkIP, // IPv6 only
}

// unreadLinks names the other link types that people are likely to capture.
var unreadLinks = map[LinkType]string{
	6: "Token Ring", 7: "ARCNET", 8: "SLIP", 10: "FDDI", 50: "PPP in HDLC", 51: "PPPoE without Ethernet",
	100: "ATM RFC 1483", 104: "Cisco HDLC", 105: "IEEE 802.11", 107: "Frame Relay", 109: "IPsec enc",
	117: "pflog", 119: "IEEE 802.11 with Prism", 123: "SunATM", 127: "IEEE 802.11 with radiotap",
	140: "MTP2", 143: "DOCSIS", 163: "IEEE 802.11 with AVS", 178: "Juniper Ethernet",
	187: "Bluetooth HCI", 189: "Linux USB", 192: "PPI", 195: "IEEE 802.15.4", 197: "ERF",
	201: "Bluetooth HCI", 204: "PPP with direction", 220: "Linux USB", 227: "SocketCAN",
	230: "IEEE 802.15.4", 231: "D-Bus", 242: "IP over InfiniBand", 247: "InfiniBand",
	249: "USBPcap", 251: "Bluetooth LE", 252: "Wireshark upper PDU", 253: "netlink",
	256: "Bluetooth LE", 258: "Apple PKTAP", 271: "vsock",
}

// A captureInterface is an interface that packets were captured on.
type captureInterface struct {
	linkType LinkType
	link     policer.Link
	readable bool
	fcsBytes int
	// The rest is known only in pcapng.
	identity       Interface
	snapBytes      uint32
	ticksPerSecond uint64
	offsetSeconds  int64
}

func newInterface(linkType LinkType) captureInterface {
	link, readable := links[linkType]
	return captureInterface{linkType: linkType, link: link, readable: readable, ticksPerSecond: 1e6}
}

func (c *captureInterface) refusal() error {
	name := fmt.Sprint(c.linkType)
	if known, ok := unreadLinks[c.linkType]; ok {
		name = fmt.Sprintf("%s (%d)", known, c.linkType)
	}
	return fmt.Errorf("link type %s is not supported; capture Ethernet, Linux cooked (tcpdump -i any), "+
		"NFLOG, raw IP, BSD loopback or PPP", name)
}
