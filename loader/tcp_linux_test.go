package loader

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

var onEgress = []place{atEgress, atClsactEgress}

// streamByBBR connects through the policer and writes until the connection ends.
func (r *rig) streamByBBR() (sender *net.TCPConn, receiver net.Conn) {
	r.Helper()
	var listener net.Listener
	r.check(r.to.Do(func() (err error) {
		listener, err = net.Listen("tcp", r.to.Addr4.String()+":9")
		return err
	}))
	defer listener.Close()
	dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) {
			err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
		})
		return errors.Join(controlErr, err)
	}}
	err := r.from.Do(func() error {
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		sender, _ = conn.(*net.TCPConn)
		return err
	})
	if errors.Is(err, unix.ENOENT) {
		r.Skip("the kernel has no BBR")
	}
	r.check(err)
	r.Cleanup(func() { r.check(errors.Join(sender.SetLinger(0), sender.Close())) })
	receiver, err = listener.Accept()
	r.check(err)
	r.Cleanup(func() { _ = receiver.Close() })
	go func() {
		for block := make([]byte, 1<<16); ; {
			if _, err := sender.Write(block); err != nil {
				return
			}
		}
	}()
	return sender, receiver
}

func (r *rig) tcpInfo(conn *net.TCPConn) (info *unix.TCPInfo) {
	r.Helper()
	raw, err := conn.SyscallConn()
	r.check(err)
	r.check(raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	r.check(err)
	return info
}

// A sender whose packets are refused has nothing in flight. It counts window probes, never a timeout.
func TestLocalTCPSeesAnEgressDropAsALoss(t *testing.T) {
	each(t, onEgress, testnet.Options{}, func(r *rig) {
		a := r.attach("name: handshake, per: src, rate: 1/day, burst: 2, max-flows: 64")
		sender, _ := r.streamByBBR()
		var info *unix.TCPInfo
		r.eventually("one of TCP's timers fires", func() bool {
			info = r.tcpInfo(sender)
			return info.Retransmits > 0 || info.Probes > 0
		})
		if info.Probes > 0 || info.Unacked == 0 {
			r.Errorf("%d probes and %d segments in flight, want a loss", info.Probes, info.Unacked)
		}
		stats := r.stats(a)
		equal(r, "passed", stats.Passed.Packets, 2)
		equal(r, "bytes that arrived", info.Bytes_acked, 1)
		if stats.Dropped.Packets < uint64(info.Unacked) {
			r.Errorf("%d drops were counted for %d lost segments", stats.Dropped.Packets, info.Unacked)
		}
	})
}

func TestLocalUDPIsToldOfAnEgressDrop(t *testing.T) {
	each(t, onEgress, testnet.Options{}, func(r *rig) {
		r.attach("name: none, block: true")
		s := r.sender(heavy, 9)
		r.check(s.SetOption(unix.SOL_IP, unix.IP_RECVERR, 1))
		r.is(unix.Sendto(s.FD(), s.Payload, 0, &unix.SockaddrInet4{Addr: r.to.Addr4.As4(), Port: 9}), unix.ENOBUFS)
	})
}

// BBR can use ECN, but does not slow down for marks. A busy machine can hold it back for a while, so any
// one part of the transfer may show the rate. The bound holds for all of it.
func TestTCPThatIgnoresMarksGetsTheRateAndNoMore(t *testing.T) {
	const bytesPerSecond, burst, aggregate, part = 1_000_000, 250_000, 1 << 16, 750_000
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.check(errors.Join(r.from.Sysctl("ipv4/tcp_ecn", "1"), r.to.Sysctl("ipv4/tcp_ecn", "1")))
		a := r.attach("name: marks, per: src, rate: 1MB/s, burst: 250kB, action: ecn, max-flows: 64")
		start := time.Now()
		sender, receiver := r.streamByBBR()
		r.check(receiver.SetReadDeadline(start.Add(2 * time.Minute)))
		for received, rate := 0, 0.0; received < 3*part || rate < 0.8*bytesPerSecond; {
			partStart := time.Now()
			if _, err := io.CopyN(io.Discard, receiver, part); err != nil {
				r.Fatalf("%v after %d bytes, lately at %.0f a second; the sender: %+v", err, received, rate, r.tcpInfo(sender))
			}
			received += part
			rate = part / time.Since(partStart).Seconds()
			if bound := 2*burst + aggregate + bytesPerSecond*time.Since(start).Seconds(); float64(received) > bound {
				r.Fatalf("%d bytes arrived, and at most %.0f may", received, bound)
			}
		}
		if marked, echoed := r.stats(a).Marked.Packets, r.tcpInfo(sender).Delivered_ce; marked == 0 || echoed == 0 {
			r.Errorf("%d packets were marked, and the sender heard of %d", marked, echoed)
		}
	})
}

// One 64 kB aggregate is over 8 s of debt at this rate, which outlasts TCP's 15 probes.
// The transfer is the burst and two aggregates, and takes 16 s.
func TestBBRKeepsMovingAt64kbitOnEgress(t *testing.T) {
	each(t, onEgress[:1], testnet.Options{}, func(r *rig) {
		r.attach("name: slow, per: src, rate: 64kbit, max-flows: 64")
		sender, receiver := r.streamByBBR()
		r.check(receiver.SetReadDeadline(time.Now().Add(2 * time.Minute)))
		if n, err := io.CopyN(io.Discard, receiver, 190_000); err != nil {
			r.Errorf("%v after %d bytes; the sender: %+v", err, n, r.tcpInfo(sender))
		}
	})
}
