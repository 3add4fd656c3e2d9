//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/text/figures"
)

// measureMatches sends TCP, as only that has flags. The wrapper writes to the last 16 of its 18
// bytes of payload, so the pattern has the first two.
func measureMatches(b *bench) error {
	const signature = "length, flags and payload"
	entries := []entry{weirAtXDP(plainPolicy, perSource), weirAtXDP(signature, func(w workload) string {
		return `{name: sources, match: {length: 40-100, tcp-flags: "ack,!syn", payload: "0:0000"}, ` + w.bucketRule("src") + "}"
	})}
	table := figures.NewTable(1, "packets", plainPolicy, signature, "times plain")
	turns := b.xdpSchedule()
	turns.rounds = min(turns.rounds, 9)
	for _, w := range b.policyWorkloads() {
		w.tcp = true
		costs, err := compete(w, turns, entries...)
		if err != nil {
			return err
		}
		ratio := costs[signature].times(costs[plainPolicy])
		table.Add(w.name, fixed(costs[plainPolicy].median(), 0), fixed(costs[signature].median(), 0), fixed(ratio, 2))
		b.atMost(fmt.Sprintf("matches on %s, %s: cost against plain", signature, w.name), ratio, 1.3)
	}
	b.show("Matches at XDP, "+b.policyWorkloads()[0].senders()+": ns a packet", table)
	return nil
}
