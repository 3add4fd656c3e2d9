package keys

import (
	"strconv"

	"github.com/weir/weir/internal/packet"
)

// NoICMPType stands for the number of a message that an IP version does not have.
const NoICMPType = -1

// ICMPTypeNames gives each name's number in ICMP and in ICMPv6, indexed by packet.Family.
var ICMPTypeNames = map[string][2]int{
	"echo-reply":              {0, 129},
	"destination-unreachable": {3, 1},
	"source-quench":           {4, NoICMPType},
	"redirect":                {5, 137},
	"echo-request":            {8, 128},
	"router-advertisement":    {9, 134},
	"router-solicitation":     {10, 133},
	"time-exceeded":           {11, 3},
	"parameter-problem":       {12, 4},
	"timestamp-request":       {13, NoICMPType},
	"timestamp-reply":         {14, NoICMPType},
	"packet-too-big":          {NoICMPType, 2},
	"neighbor-solicitation":   {NoICMPType, 135},
	"neighbor-advertisement":  {NoICMPType, 136},
}

// ICMPProtocols holds each family's protocol number for ICMP.
var ICMPProtocols = [2]uint8{packet.IPv4: packet.ProtoICMP, packet.IPv6: packet.ProtoICMPv6}

// ICMPNumbers returns what a name, or a number in plain decimal, stands for in each family.
func ICMPNumbers(text string) (numbers [2]int, ok bool) {
	if n, err := strconv.ParseUint(text, 10, 8); err == nil {
		return [2]int{int(n), int(n)}, strconv.Itoa(int(n)) == text
	}
	numbers, ok = ICMPTypeNames[text]
	return numbers, ok
}
