package capture

import (
	"encoding/binary"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A Record is a captured packet.
type Record struct {
	policer.Packet
	// LinkType is the number that files have for the link header, which Link does not keep.
	LinkType LinkType
	// Untimed says that the file holds no time from 1970 to 2106 for the packet,
	// so it has that of the one before.
	Untimed bool
	// Batched says that NFLOG gave the packet no time of its own, so Time is only good to about a second.
	Batched bool
	// Mirror says that the captured packet is ERSPAN or TZSP. Under Options.Mirrored the
	// record is then the frame inside it, except that Time and Origin are the captured packet's.
	Mirror bool
	// SegmentsKnown says that weir capture recorded how many packets this one counts as, and MTU is set to suit.
	SegmentsKnown bool
	Origin        Origin
	// Info is the parsed packet.
	Info packet.Info
	// Batch is set for the first of the packets that were read together, and has them all.
	Batch []*packet.Info

	// rebuilt is the memory for a packet that needs a link header which the file does not hold.
	rebuilt []byte
}

func (r *Record) frame() packet.Frame {
	return packet.Frame{Data: r.Data, Length: r.Length, MTU: r.MTU, Link: packet.Link(r.Link)}
}

func (r *Record) parse() { packet.Parse(&r.Info, r.frame()) }

// unwrap makes the record stand for a packet that it carries, of carriedBytes before any snap.
// header, unless it is empty, goes in front.
func (r *Record) unwrap(linkType LinkType, header, carried []byte, carriedBytes int) {
	if len(header) > 0 {
		r.rebuilt = append(append(r.rebuilt[:0], header...), carried...)
		carried = r.rebuilt
	}
	r.Link, r.LinkType = links[linkType], linkType
	r.Data, r.Length = carried, len(header)+carriedBytes
	r.parse()
	// A mirror or a log may cut a packet short or add a frame check sequence, and
	// only the packet's own header still has its size.
	if stated := r.statedIPBytes(); stated > 0 {
		r.Length = int(r.Info.IPOffset) + stated
	}
	captured := min(len(r.Data), r.Length)
	r.Data = r.Data[:captured:captured]
	r.parse()
}

// statedIPBytes returns the size in the IP header, or 0 if there is none, as in a large aggregate.
func (r *Record) statedIPBytes() int {
	if r.Info.Flags&packet.HasIP == 0 {
		return 0
	}
	ip := r.Data[r.Info.IPOffset:]
	if r.Info.Family == packet.IPv6 {
		if payload := int(binary.BigEndian.Uint16(ip[4:])); payload > 0 {
			return 40 + payload
		}
	} else if total := int(binary.BigEndian.Uint16(ip[2:])); total >= 20 {
		return total
	}
	return 0
}

// skip returns what follows the first n bytes, or nil if there are fewer.
func skip(data []byte, n int) []byte {
	if n > len(data) {
		return nil
	}
	return data[n:]
}

// padded rounds a length up to whole 32-bit words.
func padded(bytes int) int { return (bytes + 3) &^ 3 }
