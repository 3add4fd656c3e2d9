package testnet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// A Sender sends UDP datagrams from one address to another.
type Sender struct {
	socket
	to unix.Sockaddr
	// Payload is the content of each datagram. It starts as 72 bytes, which make an IPv4 packet of 100.
	Payload []byte
}

// NewSender opens a Sender. The source may be any address, the namespace's own or not.
func (n *Namespace) NewSender(from, to netip.AddrPort) (*Sender, error) {
	s, err := n.socket(family(from.Addr()), unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	err = s.closeOnError(s.SetOption(unix.SOL_IP, unix.IP_TRANSPARENT, 1), unix.Bind(s.fd, sockaddr(from)))
	if err != nil {
		return nil, err
	}
	return &Sender{socket: s, to: sockaddr(to), Payload: make([]byte, 72)}, nil
}

// Send sends datagrams back to back. One that is dropped on egress counts as sent.
func (s *Sender) Send(packets int) error {
	for range packets {
		if err := unix.Sendto(s.fd, s.Payload, 0, s.to); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("send a datagram: %w", err)
		}
	}
	return nil
}

// Sent is what a Sender really offered, which on a busy machine is not what was asked.
type Sent struct {
	Packets int
	// Elapsed runs from just before the first packet to just after the last.
	Elapsed time.Duration
	// Times holds the moment after each packet, from the same start.
	Times []time.Duration
}

// Pace sends at a steady rate until the context ends. It makes up for lost time.
func (s *Sender) Pace(ctx context.Context, packetsPerSecond int) (Sent, error) {
	var sent Sent
	for start := time.Now(); ctx.Err() == nil; {
		due := time.Duration(sent.Packets) * time.Second / time.Duration(packetsPerSecond)
		if wait := due - time.Since(start); wait > 0 {
			time.Sleep(min(wait, quietTime))
			continue
		}
		if err := s.Send(1); err != nil {
			return sent, err
		}
		sent.Packets++
		sent.Elapsed = time.Since(start)
		sent.Times = append(sent.Times, sent.Elapsed)
	}
	return sent, nil
}
