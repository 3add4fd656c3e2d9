//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/weir/weir/internal/text/figures"
)

const (
	flowMbit          = 25
	callersRoundTrip  = 20 * time.Millisecond
	fairConnections   = ", fair-connections: true"
	atOwnRate, shared = "own rate", "full total"
)

// flowDivider holds the first customer to its own rate, or to its half of a total.
func flowDivider(limit, keys string) divider {
	if limit == shared {
		return weirDivider(limit, "{name: link, per: src, total: %dmbit"+keys+"}")
	}
	return weirDivider(limit, "{name: plan, per: src, rate: %dmbit"+keys+"}")
}

func measureConnections(b *bench) error {
	settle, measure := size(b, 3*time.Second, 300*time.Millisecond), size(b, 10*time.Second, 700*time.Millisecond)
	if os.Getenv(inGuestVariable) != "" {
		return b.compareWithQueue(settle, measure)
	}
	if err := b.compareCalls(settle, measure); err != nil {
		return err
	}
	if err := b.compareRequests(measure); err != nil {
		return err
	}
	if err := b.compareConnectionCosts(); err != nil || b.quick {
		return err
	}
	return b.repeatInGuest("connections", htb.name, "tc")
}

// compareCalls puts a call of a tenth of the flow's rate beside each heavy sender.
func (b *bench) compareCalls(settle, measure time.Duration) error {
	heavy := []customer{
		{bbr, 1, callersRoundTrip, 0}, {cubic, 1, callersRoundTrip, 0}, {cubic, 20, callersRoundTrip, 0},
		{traffic: udp, floodMbit: 2 * flowMbit},
	}
	table := figures.NewTable(2, "limit", "beside", "call loses, %", "with the key", "flow gets, %", "with the key")
	for _, limit := range size(b, []string{atOwnRate, shared}, []string{shared}) {
		var all []*household
		for _, sender := range size(b, heavy, heavy[:1]) {
			for _, keys := range []string{"", fairConnections} {
				h := newHousehold(flowDivider(limit, keys), flowMbit, sender)
				if limit == shared {
					h.addRival()
				}
				all = append(all, h)
			}
		}
		if err := holdHouseholds(settle, measure, all...); err != nil {
			return err
		}
		for pair := range slices.Chunk(all, 2) {
			plain, fair := pair[0], pair[1]
			table.Add(limit, fair.customers[0].String(), fixed(plain.call.lostPercent, 2), fixed(fair.call.lostPercent, 2),
				fixed(plain.gotPercent(), 1), fixed(fair.gotPercent(), 1))
			name := fmt.Sprintf("%s, beside %v: ", limit, fair.customers[0])
			b.atMost(name+"% of the call lost", fair.call.lostPercent, 0.1)
			b.atLeast(name+"% of the flow's rate used", fair.gotPercent(), 98)
		}
	}
	b.show(fmt.Sprintf("A call of a tenth of a flow's %d Mbit/s, without and with fair-connections, over %v", flowMbit, measure), table)
	return nil
}

// compareWithQueue needs a kernel with HTB and fq_codel.
func (b *bench) compareWithQueue(settle, measure time.Duration) error {
	// An emulated processor cannot keep up with more.
	const rateMbit = 10
	fair := flowDivider(atOwnRate, fairConnections)
	fair.name = "weir"
	table := figures.NewTable(2, "sender", "limited by", "% of the rate", "retransmitted, %", "ping's delay, ms", "call loses, %")
	for _, t := range size(b, []traffic{cubic, bbr}, []traffic{cubic}) {
		sender := customer{t, 1, callersRoundTrip, 0}
		all := []*household{newHousehold(fair, rateMbit, sender), newHousehold(htb, rateMbit, sender)}
		if err := holdHouseholds(settle, measure, all...); err != nil {
			return err
		}
		for _, h := range all {
			table.Add(sender.String(), h.divider.name, fixed(h.gotPercent(), 1), fixed(h.retransmittedPercent, 1),
				fixed(h.ping.medianMillis, 2), fixed(h.call.lostPercent, 2))
		}
	}
	b.show(fmt.Sprintf("One stream, a call and a ping in a flow of %d Mbit/s, over %v", rateMbit, measure), table)
	return nil
}

func (b *bench) compareRequests(measure time.Duration) error {
	uploads := []upload{
		{divider: flowDivider(atOwnRate, "")}, {divider: flowDivider(atOwnRate, fairConnections)},
		{divider: flowDivider(shared, "")}, {divider: flowDivider(shared, fairConnections)},
	}
	if err := inParallel(len(uploads), func(i int) error { return uploads[i].run(measure) }); err != nil {
		return err
	}
	table := figures.NewTable(1, "limit", "p99, ms", "with the key", "upload gets, %", "with the key")
	for pair := range slices.Chunk(uploads, 2) {
		plain, fair := pair[0], pair[1]
		table.Add(fair.divider.name, fixed(plain.p99Millis, 1), fixed(fair.p99Millis, 1), fixed(plain.gotPercent, 1), fixed(fair.gotPercent, 1))
		b.atMost(fair.divider.name+", small requests beside an upload: p99 in ms", fair.p99Millis, 5)
	}
	b.show(fmt.Sprintf("Small requests beside a cubic upload on a veth, at %d Mbit/s", flowMbit), table)
	return nil
}
