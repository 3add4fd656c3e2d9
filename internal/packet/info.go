// Package packet reads from a frame the few fields that a policer needs.
// It is the twin of the parsers in bpf/, and the two are fuzzed against each other.
package packet

import "fmt"

// MaxLengthBytes is the longest frame that an engine judges. It keeps a charge within the
// range where the kernel's 64-bit arithmetic is exact.
const MaxLengthBytes = 4 << 20

// CheckLength refuses a frame that is too long.
func CheckLength(bytes int) error {
	if bytes > MaxLengthBytes {
		return fmt.Errorf("a packet of %d bytes is over the limit of %d", bytes, MaxLengthBytes)
	}
	return nil
}

// A Frame is the parser's input.
type Frame struct {
	// Data starts at the link header, and may be cut short.
	Data []byte
	// Length is the whole length in bytes. Less than len(Data) means len(Data).
	Length int
	// MTU, if set, makes a longer TCP, UDP or SCTP packet an aggregate, in a tunnel too.
	MTU  int
	Link Link
}

// Info is what the parser found. It has the layout of struct packet in bpf/types.h.
type Info struct {
	// Interface is not in the frame, so the parser's caller fills it in.
	Interface        Interface
	Src, Dst         Address
	SrcPort, DstPort uint16
	VLAN             uint16
	Proto            uint8
	TOS              uint8
	// Bytes and Segments count all of an aggregate, and FirstBytes its first segment.
	Bytes, Segments, FirstBytes uint32
	IPOffset                    uint16
	Family                      Family
	Flags                       Flags
}

// Selectors returns the fields of a flow's name that are not addresses, as one word.
func (i *Info) Selectors() uint64 {
	return uint64(i.SrcPort) | uint64(i.DstPort)<<16 | uint64(i.VLAN)<<32 | uint64(i.Proto)<<48
}

// Flags are facts about a packet.
type Flags uint8

// The flags. Rules can tell apart those below Unparsed.
const (
	SYN Flags = 1 << iota
	Fragment
	// HasPorts is set for TCP, UDP and SCTP, unless the ports are missing.
	HasPorts
	// Discovery marks IPv6 neighbour discovery that is of a usual size and stays on its link.
	Discovery
	// HasIP says that the IP header could be read.
	HasIP
	Unparsed
	NonIP
	// Uncaptured goes with Unparsed: the header was on the wire, and a capture left it out.
	Uncaptured
)

// IsMalformed reports whether the packet is unparsed by a fault of its own, and not of its capture.
func (f Flags) IsMalformed() bool { return f&(Unparsed|Uncaptured) == Unparsed }

// IP protocol numbers.
const (
	protoHopByHop    = 0
	ProtoICMP        = 1
	protoIPv4        = 4
	ProtoTCP         = 6
	ProtoUDP         = 17
	protoIPv6        = 41
	protoRouting     = 43
	protoFragment    = 44
	protoGRE         = 47
	ProtoICMPv6      = 58
	protoDestination = 60
	ProtoSCTP        = 132
)
