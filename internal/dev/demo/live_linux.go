package main

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	ratePPS, burstPackets = 1000, 100
	heavyPPS, lightPPS    = 5000, 50
	sendingTime           = 2 * time.Second
)

func live(w io.Writer) error {
	policy, err := policer.Parse(fmt.Appendf(nil, "rules: [{name: default, per: src, rate: %dpps, burst: %d}]", ratePPS, burstPackets))
	if err != nil {
		return err
	}
	pair, err := testnet.NewPair(testnet.Options{})
	if err != nil {
		return err
	}
	defer pair.Close()
	var attachment *loader.Attachment
	if err := pair.Host.Do(func() (err error) {
		attachment, err = loader.Attach(testnet.Device, policy, loader.Options{Hook: loader.XDP})
		return err
	}); err != nil {
		return err
	}
	defer attachment.Close()

	fmt.Fprintf(w, "On a veth between two throwaway namespaces, as if by:\n  weir attach eth0 --hook xdp --per src --rate %dpps --burst %d\n\n", ratePPS, burstPackets)
	fmt.Fprintf(w, "%s\nFor %v, one source sends %d packets a second and another %d.\n", policyText(policy), sendingTime, heavyPPS, lightPPS)
	sent, got, err := exchange(pair)
	if err != nil {
		return err
	}
	stats, err := attachment.Stats()
	if err != nil {
		return err
	}
	printTallies(w, tally{uint64(sent[0].Packets), uint64(got[heavy])}, tally{uint64(sent[1].Packets), uint64(got[light])})
	fmt.Fprintf(w, "The heavy source was due burst + rate x time = %s packets.\n", figures.Count(burstPackets+uint64(ratePPS*sent[0].Elapsed.Seconds())))
	fmt.Fprintf(w, "weir counted %s passed and %s dropped.\n", figures.Count(stats.Passed.Packets), figures.Count(stats.Dropped.Packets))
	return attachment.Detach()
}

// exchange returns what the heavy and the light source sent, and what the host received of each.
func exchange(pair *testnet.Pair) (sent [2]testnet.Sent, got map[netip.Addr]int, err error) {
	to := netip.AddrPortFrom(pair.Host.Addr4, 9)
	receiver, err := pair.Host.NewReceiver(to)
	if err != nil {
		return sent, nil, err
	}
	defer receiver.Close()
	ctx, cancel := context.WithTimeout(context.Background(), sendingTime)
	defer cancel()
	var senders errgroup.Group
	for i, source := range []netip.Addr{heavy, light} {
		senders.Go(func() error {
			sender, err := pair.Peer.NewSender(netip.AddrPortFrom(source, 0), to)
			if err != nil {
				return err
			}
			defer sender.Close()
			sent[i], err = sender.Pace(ctx, []int{heavyPPS, lightPPS}[i])
			return err
		})
	}
	if err := senders.Wait(); err != nil {
		return sent, nil, err
	}
	got, err = receiver.Count()
	return sent, got, err
}
