package policer

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
)

// check returns the first fault, and the key to blame for it.
func (m *Match) check() (string, error) {
	for i, prefixes := range [][]netip.Prefix{m.Src, m.Dst} {
		for _, prefix := range prefixes {
			if err := checkPrefix(prefix); err != nil {
				return fieldNames[i], fmt.Errorf("%s %w", fieldNames[i], err)
			}
		}
	}
	for _, list := range []struct {
		name   string
		ranges []Range
		most   uint16
	}{{"sport", m.SrcPort, math.MaxUint16}, {"dport", m.DstPort, math.MaxUint16}, {"vlan", m.VLAN, maxVLAN}} {
		for _, r := range list.ranges {
			if r.First > r.Last || r.Last > list.most {
				return list.name, invalidf("%s %s is not a rising range from 0 to %d", list.name, formatRange(r), list.most)
			}
		}
	}
	hasProto := func(wanted ...uint8) bool {
		return len(m.Proto) == 0 || slices.ContainsFunc(m.Proto, func(p uint8) bool { return slices.Contains(wanted, p) })
	}
	switch {
	case max(len(m.Proto), len(m.DSCP), len(m.SrcPort), len(m.DstPort), len(m.VLAN)) > maxValues:
		return "", invalidf("a match lists at most %d values of a key other than src and dst: use ranges", maxValues)
	case len(m.DSCP) > 0 && slices.Max(m.DSCP) > maxDSCP:
		return "has-dscp", invalidf("has-dscp %d is out of range: code points run from 0 to %d", slices.Max(m.DSCP), maxDSCP)
	case len(m.SrcPort)+len(m.DstPort) > 0 && !hasProto(protoTCP, protoUDP, protoSCTP):
		return "proto", invalidf("no packet can match: only tcp, udp and sctp have ports, so change proto or remove the ports")
	case m.SYN != nil && *m.SYN && !hasProto(protoTCP):
		return "syn", invalidf("no packet can match: only tcp has syn, so change proto or remove syn")
	}
	return "", nil
}
