//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/text/figures"
)

// A divider holds a contest's customers to its total.
type divider struct {
	name    string
	install func(*testnet.Pair, *contest) error
}

var (
	weirTotal  = weirDivider("total", "{name: link, per: src, total: %dmbit}")
	weirPerAll = weirDivider("per: all", "{name: link, per: all, rate: %dmbit}")
	htb        = divider{"HTB, fq_codel", installHTB}
)

// weirDivider takes rules with a place for the total in Mbit/s.
func weirDivider(name, rules string) divider {
	return divider{name, func(pair *testnet.Pair, c *contest) error {
		return attachAtTC(pair, fmt.Sprintf(rules, c.totalMbit), weirIngress.direction)
	}}
}

// installHTB gives each customer an equal class that may borrow the rest. A queue must be where
// packets leave, which is the senders' own host: that spares TCP some losses.
func installHTB(pair *testnet.Pair, c *contest) error {
	const on = " add dev " + testnet.Device
	batch := fmt.Sprintf("qdisc%s root handle 1: htb\nclass%[1]s parent 1: classid 1:1 htb rate %dmbit quantum %d\n", on, c.totalMbit, mtuBytes)
	for i := range c.customers {
		class := fmt.Sprint("1:", 10+i)
		batch += fmt.Sprintf("class%s parent 1:1 classid %s htb rate %dkbit ceil %dmbit quantum %d\n", on, class, 1000*c.totalMbit/len(c.customers), c.totalMbit, mtuBytes)
		batch += fmt.Sprintf("qdisc%s parent %s fq_codel\n", on, class)
		batch += fmt.Sprintf("filter%s parent 1: protocol ip prio 1 u32 match ip src %s flowid %s\n", on, customerAddress(i), class)
	}
	var complaints strings.Builder
	cmd := exec.Command("tc", "-batch", "-")
	cmd.Stdin, cmd.Stderr = strings.NewReader(batch), &complaints
	if err := pair.Peer.Run(cmd); err != nil {
		return fmt.Errorf("tc: %w: %s", err, &complaints)
	}
	return nil
}

const nearRoundTrip, farRoundTrip = 5 * time.Millisecond, 100 * time.Millisecond

// rivals are one cubic stream, twenty, BBR and a flood of twice the total, all at one distance.
func rivals(totalMbit int, roundTrip time.Duration) []customer {
	return []customer{{cubic, 1, roundTrip, 0}, {cubic, 20, roundTrip, 0}, {bbr, 1, roundTrip, 0}, {traffic: udp, floodMbit: 2 * totalMbit}}
}

// scatteredRivals adds to near rivals the sender that is worst off: one cubic stream from far away.
func scatteredRivals(totalMbit int) []customer {
	return append(rivals(totalMbit, nearRoundTrip), customer{cubic, 1, farRoundTrip, 0})
}

func measureSharing(b *bench) error {
	settle, measure := size(b, 5*time.Second, time.Second), size(b, 10*time.Second, time.Second)
	if os.Getenv(inGuestVariable) != "" {
		// An emulated processor cannot keep up with more.
		const totalMbit = 10
		contests := []*contest{{divider: weirTotal}, {divider: htb}}
		for _, c := range contests {
			c.totalMbit, c.customers = totalMbit, scatteredRivals(totalMbit)
		}
		return b.compareContests(settle, measure, len(contests), contests)
	}
	var lone []*contest
	for _, totalMbit := range size(b, []int{50, 200}, []int{20}) {
		among := func(d divider, customers ...customer) *contest {
			return &contest{divider: d, totalMbit: totalMbit, customers: customers}
		}
		scattered, stream := among(weirTotal, scatteredRivals(totalMbit)...), customer{cubic, 1, farRoundTrip, 0}
		lone = append(lone, among(weirTotal, stream), among(weirPerAll, stream))
		var shared []*contest
		for _, roundTripMillis := range size(b, []int{0, 1, 5, 20, 100}, []int{0, 100}) {
			shared = append(shared, among(weirTotal, rivals(totalMbit, time.Duration(roundTripMillis)*time.Millisecond)...))
		}
		shared = append(shared, scattered)
		contests := append(slices.Clip(shared), among(weirPerAll, scattered.customers...))
		// Two cores serve about this much at once, beside the floods.
		const sideBySideMbit = 400
		if err := b.compareContests(settle, measure, sideBySideMbit/totalMbit, contests); err != nil {
			return err
		}
		name := fmt.Sprintf("a total of %d Mbit/s, ", totalMbit)
		leastIndex, leastUsed := 1.0, 100.0
		for _, c := range shared {
			leastIndex, leastUsed = min(leastIndex, c.jainIndex()), min(leastUsed, c.usedPercent())
		}
		b.atLeast(name+"rivals: the least Jain index", leastIndex, 0.98)
		b.atLeast(name+"rivals: the least % used", leastUsed, 97)
	}
	// A distant stream that is alone takes some ten seconds from one loss to the next.
	if err := b.compareContests(settle, size(b, 25*time.Second, time.Second), len(lone), lone); err != nil {
		return err
	}
	for pair := range slices.Chunk(lone, 2) {
		name := fmt.Sprintf("a total of %d Mbit/s, one cubic stream at 100 ms: %% used", pair[0].totalMbit)
		b.atLeast(name, pair[0].usedPercent(), 90)
		b.atLeast(name+anAim, pair[0].usedPercent(), 95)
	}
	if b.quick {
		return nil
	}
	return b.repeatInGuest("sharing", htb.name, "tc")
}

// compareContests holds the contests, so many at a time, and prints what each customer got.
func (b *bench) compareContests(settle, measure time.Duration, atOnce int, contests []*contest) error {
	for batch := range slices.Chunk(contests, atOnce) {
		if err := holdContests(settle, measure, batch...); err != nil {
			return err
		}
	}
	table := figures.NewTable(3, "Mbit/s", "divided by", "Mbit/s for each customer", "Jain", "% used")
	for _, c := range contests {
		var got []string
		for i, s := range c.customers {
			got = append(got, fmt.Sprintf("%v: %.1f", s, c.gotMbit[i]))
		}
		table.Add(fmt.Sprint(c.totalMbit), c.divider.name, strings.Join(got, " | "), fixed(c.jainIndex(), 3), fixed(c.usedPercent(), 1))
	}
	b.show(fmt.Sprintf("Real senders that share a total: IP bytes delivered in %v, after %v to settle", measure, settle), table)
	return nil
}
