//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/text/figures"
)

func measureEvents(b *bench) error {
	r := &race{}
	defer r.close()
	host, err := r.newCommandHost()
	if err != nil {
		return err
	}
	if _, _, err := host.weir("attach eth0 --per src --rate 1/day --burst 1 --penalty 1min --penalty-after 1", "eth0"); err != nil {
		return err
	}
	// The end of the context kills the command, and so ends a wait for a line that never comes.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, host.dir+"/weir", "events", "eth0")
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := host.Host.Start(cmd); err != nil {
		return err
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // It has been killed.
	}()
	lines := bufio.NewScanner(output)
	if err := expectLine(lines, "following events"); err != nil {
		return err
	}
	var delays samples
	for n := range size(b, 100, 3) {
		delay, err := host.penaltyDelay(netip.AddrFrom4([4]byte{10, 1, 0, byte(n + 1)}), lines)
		if err != nil {
			return err
		}
		delays = append(delays, delay.Seconds()*1000)
	}
	table := figures.NewTable(1, "penalties", "median, ms", "longest, ms")
	table.Add(fmt.Sprint(len(delays)), fixed(delays.median(), 1), fixed(slices.Max(delays), 1))
	b.show("From sending the packet that begins a penalty to its line in weir events", table)
	b.atMost("from a penalty to its line in weir events: longest, ms", slices.Max(delays), 100)
	return nil
}

func (h *commandHost) penaltyDelay(source netip.Addr, lines *bufio.Scanner) (time.Duration, error) {
	sender, err := h.Peer.NewSender(netip.AddrPortFrom(source, 0), netip.AddrPortFrom(h.Host.Addr4, 9))
	if err != nil {
		return 0, err
	}
	defer sender.Close()
	// Without a pause, each penalty would come just after the listener's last look.
	time.Sleep(rand.N(100 * time.Millisecond))
	started := time.Now()
	if err := sender.Send(2); err != nil {
		return 0, err
	}
	err = expectLine(lines, fmt.Sprintf(" flow=src=%v until=", source))
	return time.Since(started), err
}

func expectLine(lines *bufio.Scanner, wanted string) error {
	if !lines.Scan() || !strings.Contains(lines.Text(), wanted) {
		return fmt.Errorf("weir events printed %q, and not %q", lines.Text(), wanted)
	}
	return nil
}
