//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// A customer sends as much as it can from an address of its own.
type customer struct {
	traffic   traffic
	streams   int
	roundTrip time.Duration
	// floodMbit is what UDP offers.
	floodMbit int
}

func (s customer) String() string {
	if s.traffic == udp {
		return "UDP flood"
	}
	return fmt.Sprintf("%d %s, %d ms", s.streams, s.traffic, s.roundTrip.Milliseconds())
}

func customerAddress(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 1, 0, byte(i + 1)}) }

// A contest is some customers who compete for one total, on a link of their own.
type contest struct {
	divider   divider
	totalMbit int
	customers []customer
	// beside, unless nil, sends more from the first customer's address while the contest is measured.
	beside func(from, to *testnet.End, measure time.Duration, arrived *atomic.Uint64) error

	// gotMbit has the IP bytes that arrived from each once they had settled, as a rate.
	gotMbit []float64
}

// holdContests runs the contests side by side, and measures each after the time to settle.
func holdContests(settle, measure time.Duration, contests ...*contest) error {
	return inParallel(len(contests), func(i int) error {
		if err := contests[i].hold(settle, measure); err != nil {
			return fmt.Errorf("%s at %d Mbit/s: %w", contests[i].divider.name, contests[i].totalMbit, err)
		}
		return nil
	})
}

func inParallel(n int, do func(i int) error) error {
	var running sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		running.Go(func() { errs[i] = do(i) })
	}
	running.Wait()
	return errors.Join(errs...)
}

func (c *contest) hold(settle, measure time.Duration) error {
	pair, err := testnet.NewPair(testnet.Options{})
	if err != nil {
		return err
	}
	defer pair.Close()
	roundTrips := map[netip.Addr]time.Duration{}
	for i, s := range c.customers {
		if s.roundTrip == 0 && s.traffic != udp {
			// As between two containers, its packets cross the veth as aggregates.
			address := &netlink.Addr{IPNet: netlink.NewIPNet(customerAddress(i).AsSlice())}
			err = errors.Join(err, pair.Peer.Netlink.AddrAdd(pair.Peer.Link, address))
			continue
		}
		roundTrips[customerAddress(i)] = s.roundTrip
	}
	if err != nil {
		return err
	}
	stopRelay, err := pair.AddDistantPeers(roundTrips)
	if err != nil {
		return err
	}
	defer stopRelay()
	// The usual 4 MB would hold back a stream that repairs a loss at 200 Mbit/s and 100 ms.
	const buffers = "4096 131072 16777216"
	if err := errors.Join(pair.Peer.Sysctl("ipv4/tcp_wmem", buffers), pair.Host.Sysctl("ipv4/tcp_rmem", buffers), c.divider.install(pair, c)); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	arrived := make([]atomic.Uint64, len(c.customers))
	sent := make(chan error)
	go func() {
		sent <- inParallel(len(c.customers), func(i int) error {
			from := pair.Peer
			from.Addr4 = customerAddress(i)
			return c.customers[i].send(ctx, &from, &pair.Host, &arrived[i])
		})
	}()
	// A slow machine takes a while to open the sockets.
	for start := time.Now(); arrived[0].Load() == 0 && time.Since(start) < 5*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	time.Sleep(settle)
	start := time.Now()
	for i := range arrived {
		arrived[i].Store(0)
	}
	errBeside := c.wait(pair, measure, &arrived[0])
	for i := range arrived {
		c.gotMbit = append(c.gotMbit, float64(arrived[i].Load())/time.Since(start).Seconds()/bytesPerSecond(1))
	}
	stop()
	if err := errors.Join(<-sent, errBeside); err != nil {
		return err
	}
	// TCP hands over at once what had waited behind a loss, so the bound is loose.
	if most := 110 * (measure + time.Second).Seconds() / measure.Seconds(); c.usedPercent() == 0 || c.usedPercent() > most {
		return fmt.Errorf("it did not hold the total: %.0f%% of it arrived", c.usedPercent())
	}
	return nil
}

func (c *contest) wait(pair *testnet.Pair, measure time.Duration, arrived *atomic.Uint64) error {
	if c.beside == nil {
		time.Sleep(measure)
		return nil
	}
	from := pair.Peer
	from.Addr4 = customerAddress(0)
	return c.beside(&from, &pair.Host, measure, arrived)
}

// send counts the IP bytes that reach a socket at the far end, until the context ends.
func (s customer) send(ctx context.Context, from, to *testnet.End, arrived *atomic.Uint64) error {
	if s.traffic == udp {
		return flood(ctx, from, to, s.floodMbit, arrived)
	}
	return inParallel(s.streams, func(int) error {
		sender, receiver, err := connect(from, to, string(s.traffic))
		if err != nil {
			return err
		}
		defer sender.Close()
		defer receiver.Close()
		go countArrivals(receiver, tcpHeaderBytes, arrived)
		context.AfterFunc(ctx, func() { _ = sender.SetDeadline(time.Now()) })
		for block := make([]byte, blockBytes); err == nil; {
			_, err = sender.Write(block)
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return sender.SetLinger(0)
		}
		return err
	})
}

func listenUDP(at *testnet.End) (conn *net.UDPConn, err error) {
	err = at.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(at.Addr4, 0)))
		return err
	})
	return conn, err
}

func flood(ctx context.Context, from, to *testnet.End, rateMbit int, arrived *atomic.Uint64) error {
	sink, err := listenUDP(to)
	if err != nil {
		return err
	}
	defer sink.Close()
	const sinkBytes = 16 << 20
	raw, err := sink.SyscallConn()
	if err == nil {
		err = control(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, sinkBytes) })
	}
	if err != nil {
		return err
	}
	go countArrivals(sink, udpHeaderBytes, arrived)
	sender, err := from.NewSender(netip.AddrPortFrom(from.Addr4, 0), netip.MustParseAddrPort(sink.LocalAddr().String()))
	if err != nil {
		return err
	}
	defer sender.Close()
	sender.Payload = make([]byte, mtuBytes-udpHeaderBytes)
	_, err = sender.Pace(ctx, int(bytesPerSecond(rateMbit)/mtuBytes))
	return err
}

// countArrivals adds the headers of full-size packets to what it reads.
func countArrivals(conn net.Conn, headerBytes uint64, arrived *atomic.Uint64) {
	for block := make([]byte, blockBytes); ; {
		n, err := conn.Read(block)
		if err != nil {
			return
		}
		arrived.Add(uint64(n) * mtuBytes / (mtuBytes - headerBytes))
	}
}

func (c *contest) usedPercent() (percent float64) {
	for _, mbit := range c.gotMbit {
		percent += 100 * mbit / float64(c.totalMbit)
	}
	return percent
}

// jainIndex is 1 if all got the same, and 1/n if one of n got everything.
func (c *contest) jainIndex() float64 {
	var sum, squares float64
	for _, mbit := range c.gotMbit {
		sum, squares = sum+mbit, squares+mbit*mbit
	}
	return sum * sum / squares / float64(len(c.gotMbit))
}
