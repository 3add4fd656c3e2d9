package policer

import "time"

// A Packet is a frame as it arrived or was captured.
type Packet struct {
	// Time is the arrival. A time before the latest that an engine has seen counts as that.
	Time time.Time
	// Data starts at the link header, and may be cut short.
	Data []byte
	// Length is the frame's whole length in bytes, up to 4 MiB. Zero means len(Data).
	Length int
	// MTU, if set, makes a longer TCP or UDP packet an aggregate of packets of that many
	// bytes, counted from the IP header on.
	MTU  int
	Link Link
}

// A Link is a kind of link header. The zero Link is Ethernet.
type Link uint8

// The link headers that the engines read.
const (
	LinkEthernet Link = iota
	// LinkIP has no header: the packet starts with IPv4 or IPv6.
	LinkIP
	// LinkSLL and LinkSLL2 are Linux's cooked capture headers.
	LinkSLL
	LinkSLL2
	// LinkNull is the BSD loopback header, in either byte order.
	LinkNull
	LinkPPP
)
