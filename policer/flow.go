package policer

import "net/netip"

// Fields is a set of the packet fields that name a flow.
type Fields uint8

// The fields, and the two sets that have names of their own.
const (
	PerSrc Fields = 1 << iota
	PerDst
	PerProto
	PerSrcPort
	PerDstPort
	PerVLAN
	// PerAll gives all packets one allowance. It stands alone.
	PerAll
	// PerFlow is the 5-tuple.
	PerFlow = PerSrc | PerDst | PerProto | PerSrcPort | PerDstPort
)

// A Flow names the packets that share an allowance: those with these values in Fields or,
// where Group is set, those of that group. Flows are comparable.
type Flow struct {
	Src, Dst         netip.Prefix
	Group            string
	SrcPort, DstPort uint16
	VLAN             uint16
	Proto            uint8
	Fields           Fields
}
