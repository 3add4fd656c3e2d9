//go:build !guest

package loader

import (
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

func nftablesChain(family, hook string) obstacle {
	return obstacle{
		words:  `chain "c" of the nftables table ` + family,
		make:   "nft add table " + family + " t; nft add chain " + family + " t c {type filter hook " + hook + " priority 0;}",
		remove: "nft delete table " + family + " t",
	}
}

// The guest has no netfilter.
func TestCutThroughNeverSkipsNetfilter(t *testing.T) {
	testnet.RequirePrograms(t, "nft")
	r := newLineRig(t)
	// These see nothing that the bridge forwards from lan.
	r.run(&r.Box, "nft add table bridge other; nft add chain bridge other c {type filter hook input priority 0;}; "+
		"nft add table netdev other; nft add chain netdev other c {type filter hook ingress device wan priority 0;}")
	all := []obstacle{
		nftablesChain("bridge", "forward"), nftablesChain("netdev", "ingress device lan"), nftablesChain("netdev", "egress device wan"),
	}
	const callsIptables = "bridge/bridge-nf-call-iptables"
	// The switch exists only while br_netfilter is loaded.
	if r.Box.Sysctl(callsIptables, "0") == nil {
		all = append(all, obstacle{words: "sysctl -w net.bridge.bridge-nf-call-iptables=0", set: func(r *lineRig, on bool) {
			r.check(r.Box.Sysctl(callsIptables, map[bool]string{true: "1", false: "0"}[on]))
		}})
	}
	r.meets(all)
}
