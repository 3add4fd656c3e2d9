package policer

import (
	"net/netip"
	"time"

	"github.com/weir/weir/internal/packet"
)

// A Packet is a frame as it arrived or was captured.
type Packet struct {
	// Time is the arrival. A time before the latest that an engine has seen counts as that.
	Time time.Time
	// Data starts at the link header, and may be cut short.
	Data []byte
	// Length is the frame's whole length in bytes, up to 4 MiB. Zero means len(Data).
	Length int
	// MTU, if set, makes a longer TCP, UDP or SCTP packet, in a tunnel too, an aggregate of
	// packets of that many bytes, counted from the IP header on.
	MTU  int
	Link Link
	// Interface is the name that [PerInterface] goes by, of up to 15 bytes. Empty stands for "0".
	Interface string
}

func (p Packet) parse(info *packet.Info) {
	packet.Parse(info, packet.Frame{Data: p.Data, Length: p.Length, Link: packet.Link(p.Link)})
}

// Flow returns the packet's 5-tuple, with zeros for what cannot be read.
// A frame that is not IP has the zero Flow.
func (p Packet) Flow() Flow {
	var info packet.Info
	p.parse(&info)
	if info.Flags&packet.NonIP != 0 {
		return Flow{}
	}
	src, dst := info.Src.Addr(info.Family), info.Dst.Addr(info.Family)
	return Flow{
		Fields: PerFlow,
		Src:    netip.PrefixFrom(src, src.BitLen()),
		Dst:    netip.PrefixFrom(dst, dst.BitLen()),
		Proto:  info.Proto, SrcPort: info.SrcPort, DstPort: info.DstPort,
	}
}

// Rewrite sets the decision's DSCP and ECN bits in the packet's data, and keeps the checksum
// right. Under Monitor it changes nothing.
func (d Decision) Rewrite(p Packet) {
	if d.TOSMask == 0 || d.Monitor {
		return
	}
	var info packet.Info
	p.parse(&info)
	packet.SetTOS(p.Data, &info, d.TOS, d.TOSMask)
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
	// LinkPPP is PPP, with or without HDLC's address and control octets.
	LinkPPP
)
