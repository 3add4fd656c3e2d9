package testnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
)

// delayDevice is the tun device at each end of the way back.
const delayDevice = "slow0"

// AddDistantPeers gives the Peer further IPv4 addresses, each at a round trip from the Host, until
// stop. What they send takes the pair's link, one segment at a time as on a wire. All of the delay is
// on the way back, through a relay in this process, which so has to carry only acknowledgements.
func (p *Pair) AddDistantPeers(roundTrips map[netip.Addr]time.Duration) (stop func(), err error) {
	var tuns []*os.File
	var running sync.WaitGroup
	stop = func() {
		for _, tun := range tuns {
			_ = tun.Close()
		}
		running.Wait()
	}
	var links []netlink.Link
	for _, e := range p.ends() {
		tun, err := e.AddTun(delayDevice)
		if err != nil {
			stop()
			return nil, err
		}
		tuns = append(tuns, tun)
		link, err := e.Netlink.LinkByName(delayDevice)
		if err != nil {
			stop()
			return nil, err
		}
		links = append(links, link)
	}
	err = errors.Join(p.Host.Netlink.LinkSetUp(links[0]), p.Peer.Netlink.LinkSetUp(links[1]), p.Peer.Netlink.LinkSetGSOMaxSegs(p.Peer.Link, 1))
	for addr := range roundTrips {
		host := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(32, 32)}
		err = errors.Join(err, p.Peer.Netlink.AddrAdd(links[1], &netlink.Addr{IPNet: host}),
			p.Host.Netlink.RouteAdd(&netlink.Route{LinkIndex: links[0].Attrs().Index, Dst: host}))
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("add distant peers: %w", err)
	}
	running.Go(func() { relayLate(tuns[0], tuns[1], roundTrips) })
	return stop, nil
}

type latePacket struct {
	due  time.Time
	data []byte
}

// relayLate holds each IPv4 packet back for its destination's time, until from is closed.
func relayLate(from, to *os.File, delays map[netip.Addr]time.Duration) {
	var lines sync.WaitGroup
	defer lines.Wait()
	lineTo := map[netip.Addr]chan latePacket{}
	for addr := range delays {
		line := make(chan latePacket, tunQueuePackets)
		lineTo[addr] = line
		defer close(line)
		lines.Go(func() {
			for packet := range line {
				time.Sleep(time.Until(packet.due))
				_, _ = to.Write(packet.data)
			}
		})
	}
	const mtuBytes, destinationOffset = 1500, 16
	for buffer := make([]byte, mtuBytes); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		destination := netip.AddrFrom4([4]byte(buffer[destinationOffset:]))
		if line, known := lineTo[destination]; known {
			line <- latePacket{time.Now().Add(delays[destination]), append([]byte(nil), buffer[:n]...)}
		}
	}
}
