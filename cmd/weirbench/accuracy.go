//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/weir/weir/internal/dev/guest"
	"github.com/weir/weir/internal/text/figures"
)

// inGuestVariable tells the benchmark that it has been started again, on Linux 6.1.
const inGuestVariable = "WEIRBENCH_IN_GUEST"

func measureAccuracy(b *bench) error {
	if os.Getenv(inGuestVariable) != "" {
		_, err := b.compareDeliveries(weirIngress, tcPolice)
		return err
	}
	all, err := b.compareDeliveries(weirIngress, weirEgress, nftLimit)
	if err != nil {
		return err
	}
	var excesses []float64
	for _, d := range all {
		if d.limiter.name == nftLimit.name {
			continue
		}
		excesses = append(excesses, d.aggregatesOverAllowance())
		if d.traffic == cubic && (d.rateMbit == 10 || d.rateMbit == 100) {
			b.atLeast(fmt.Sprintf("%s, %s at %d Mbit/s: %% of the rate", d.limiter.name, d.traffic, d.rateMbit), d.settledPercent(), 85)
		}
	}
	b.atMost("weir, any traffic: aggregates past burst + rate x time", slices.Max(excesses), 1)
	if b.quick {
		return nil
	}
	return b.repeatInGuest("accuracy", tcPolice.name, accuracyPrograms...)
}

// compareDeliveries prints what each kind of traffic gets through each limiter at each rate.
func (b *bench) compareDeliveries(limiters ...limiter) ([]*delivery, error) {
	header := []string{"Mbit/s", "traffic"}
	for _, l := range limiters {
		header = append(header, l.name)
	}
	settled, first := figures.NewTable(2, header...), figures.NewTable(2, header...)
	var all []*delivery
	for _, rateMbit := range size(b, []int{1, 10, 100, 1000}, []int{10}) {
		var atRate []*delivery
		for _, t := range []traffic{udp, cubic, bbr} {
			for _, l := range limiters {
				atRate = append(atRate, &delivery{limiter: l, traffic: t, rateMbit: rateMbit})
			}
		}
		if err := b.deliverAll(atRate); err != nil {
			return nil, err
		}
		for row := range slices.Chunk(atRate, len(limiters)) {
			settled.Add(deliveryCells(row, "%.1f", (*delivery).settledPercent)...)
			first.Add(deliveryCells(row, "%+.1f", (*delivery).overshootPercent)...)
		}
		all = append(all, atRate...)
	}
	b.show("One flow over veth with offloads on: IP bytes delivered once settled, as % of the rate", settled)
	b.show("The same flows: the first second's overshoot, as % of the rate", first)
	b.say("Bursts are the defaults. tc police has none, and gets weir's. UDP is offered at twice the rate.")
	if slices.ContainsFunc(all, func(d *delivery) bool { return !d.pressed }) {
		b.say("A figure in brackets shows the sender's limit and not the policer's.")
	}
	return all, nil
}

// deliverAll runs the deliveries of one rate, as many side by side as two cores can serve.
func (b *bench) deliverAll(deliveries []*delivery) error {
	var slow, fastTCP []*delivery
	for _, d := range deliveries {
		switch {
		case d.traffic == udp && d.rateMbit >= 100:
			if err := deliver(4*time.Second, d); err != nil {
				return err
			}
		case d.rateMbit >= 1000:
			fastTCP = append(fastTCP, d)
		default:
			slow = append(slow, d)
		}
	}
	for two := range slices.Chunk(fastTCP, 2) {
		if err := deliver(8*time.Second, two...); err != nil {
			return err
		}
	}
	return deliver(size(b, 16*time.Second, 2500*time.Millisecond), slow...)
}

func deliveryCells(row []*delivery, format string, figure func(*delivery) float64) []string {
	cells := []string{fmt.Sprint(row[0].rateMbit), string(row[0].traffic)}
	for _, d := range row {
		cell := fmt.Sprintf(format, figure(d))
		if !d.pressed {
			cell = "(" + cell + ")"
		}
		cells = append(cells, cell)
	}
	return cells
}

// repeatInGuest runs a section again for a peer that Debian's kernel has and many others lack.
func (b *bench) repeatInGuest(section, peer string, programs ...string) error {
	if _, err := exec.LookPath("qemu-system-x86_64"); errors.Is(err, exec.ErrNotFound) {
		b.say("%s was not measured: it needs Debian's qemu-system-x86 and busybox-static.", peer)
		return nil
	}
	b.say("On Linux 6.1, emulated:")
	self, err := os.Executable()
	if err != nil {
		return err
	}
	status, err := guest.Run(context.Background(), guest.Command{
		Path: self, Args: []string{section}, Env: []string{inGuestVariable + "=1"}, Programs: programs, Output: b.out,
	})
	if err == nil && status != 0 {
		err = fmt.Errorf("the guest's run ended with status %d", status)
	}
	return err
}
