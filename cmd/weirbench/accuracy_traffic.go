//go:build linux

package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// A traffic is UDP, or the kernel's name for one of TCP's congestion controls.
type traffic string

const (
	udp   traffic = "udp"
	cubic traffic = "cubic"
	bbr   traffic = "bbr"
)

const (
	mtuBytes       = 1500
	udpHeaderBytes = 20 + 8
	// tcpHeaderBytes includes the timestamp option.
	tcpHeaderBytes = 20 + 32
	// aggregateBytes is as many whole segments as 64 kB of payload holds.
	aggregateBytes = 65536 / (mtuBytes - tcpHeaderBytes) * mtuBytes
	blockBytes     = 256 << 10
	discardPort    = 9
)

// offer sends until the context's deadline, and reports whether it asked for more than the rate.
func (t traffic) offer(ctx context.Context, from, to *testnet.End, rateMbit int) (pressed bool, err error) {
	if t == udp {
		return offerUDP(ctx, from, to, rateMbit)
	}
	return offerTCP(ctx, from, to, string(t))
}

func offerUDP(ctx context.Context, from, to *testnet.End, rateMbit int) (pressed bool, err error) {
	destination := netip.AddrPortFrom(to.Addr4, discardPort)
	// Nobody reads the socket: it is there so that no ICMP error comes back.
	var sink *net.UDPConn
	if err := to.Do(func() (err error) {
		sink, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(destination))
		return err
	}); err != nil {
		return false, err
	}
	defer sink.Close()
	sender, err := from.NewSender(netip.AddrPortFrom(from.Addr4, 0), destination)
	if err != nil {
		return false, err
	}
	defer sender.Close()
	sender.Payload = make([]byte, mtuBytes-udpHeaderBytes)
	ratePackets := bytesPerSecond(rateMbit) / mtuBytes
	sent, err := sender.Pace(ctx, int(2*ratePackets))
	return float64(sent.Packets) > 1.5*ratePackets*sent.Elapsed.Seconds(), err
}

func offerTCP(ctx context.Context, from, to *testnet.End, congestionControl string) (pressed bool, err error) {
	sender, receiver, err := connect(from, to, congestionControl)
	if err != nil {
		return false, err
	}
	defer sender.Close()
	defer receiver.Close()
	deadline, _ := ctx.Deadline()
	if err := errors.Join(sender.SetDeadline(deadline), sender.SetLinger(0)); err != nil {
		return false, err
	}
	go drain(receiver)
	for block := make([]byte, blockBytes); err == nil; {
		_, err = sender.Write(block)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false, err
	}
	raw, err := sender.SyscallConn()
	if err != nil {
		return false, err
	}
	err = control(raw, func(fd int) error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// A sender that is short of CPU retransmits too, but then the receiver reports duplicates.
		pressed = info.Total_retrans > 2*info.Dsack_dups
		return err
	})
	return pressed, err
}

// drain reads in larger blocks than io.Discard would.
func drain(conn net.Conn) {
	for block := make([]byte, blockBytes); ; {
		if _, err := conn.Read(block); err != nil {
			return
		}
	}
}

func connect(from, to *testnet.End, congestionControl string) (sender *net.TCPConn, receiver net.Conn, err error) {
	var listener net.Listener
	if err := to.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(to.Addr4, 0).String())
		return err
	}); err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.Addr4.AsSlice()}, Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error {
			return os.NewSyscallError("choose "+congestionControl, unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, congestionControl))
		})
	}}
	if err := from.Do(func() error {
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		sender, _ = conn.(*net.TCPConn)
		return err
	}); err != nil {
		return nil, nil, err
	}
	if receiver, err = listener.Accept(); err != nil {
		return nil, nil, errors.Join(err, sender.Close())
	}
	return sender, receiver, nil
}

func control(raw syscall.RawConn, f func(fd int) error) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(controlErr, err)
}
