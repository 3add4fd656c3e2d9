package testnet

import (
	"encoding/binary"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// A Receiver collects UDP datagrams. The kernel holds them until Drain or Each reads them.
type Receiver struct{ socket }

// A Datagram is what a Receiver saw of one packet.
type Datagram struct {
	// Time is the kernel's note of its arrival.
	Time         time.Time
	From         netip.AddrPort
	PayloadBytes int
	// TOS is the IPv4 TOS or IPv6 traffic class octet.
	TOS uint8
	// Mark is the firewall mark, which does not cross from one namespace to another.
	Mark uint32
}

// NewReceiver opens a Receiver on one of the namespace's addresses.
func (n *Namespace) NewReceiver(at netip.AddrPort) (*Receiver, error) {
	s, err := n.socket(family(at.Addr()), unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	level, receiveTOS := unix.SOL_IP, unix.IP_RECVTOS
	if at.Addr().Is6() {
		level, receiveTOS = unix.SOL_IPV6, unix.IPV6_RECVTCLASS
	}
	err = s.closeOnError(
		s.SetOption(level, receiveTOS, 1),
		s.SetOption(unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1),
		s.SetOption(unix.SOL_SOCKET, unix.SO_RCVMARK, 1),
		// A child that another test is just starting may still hold the last receiver's socket.
		s.SetOption(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(s.fd, sockaddr(at)),
	)
	if err != nil {
		return nil, err
	}
	return &Receiver{s}, nil
}

// Each visits datagrams until none has come for 100 ms.
func (r *Receiver) Each(visit func(Datagram)) error {
	payload, control := make([]byte, 1), make([]byte, 256)
	return r.drain(func() error {
		size, controlBytes, _, from, err := unix.Recvmsg(r.fd, payload, control, unix.MSG_TRUNC)
		if err != nil {
			return err
		}
		d := Datagram{PayloadBytes: size}
		switch from := from.(type) {
		case *unix.SockaddrInet4:
			d.From = netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))
		case *unix.SockaddrInet6:
			d.From = netip.AddrPortFrom(netip.AddrFrom16(from.Addr), uint16(from.Port))
		}
		messages, err := unix.ParseSocketControlMessage(control[:controlBytes])
		for _, m := range messages {
			d.note(m)
		}
		visit(d)
		return err
	})
}

// Drain returns the datagrams that arrive until none has come for 100 ms.
func (r *Receiver) Drain() (all []Datagram, err error) {
	err = r.Each(func(d Datagram) { all = append(all, d) })
	return all, err
}

// Count is like Drain, but only counts the datagrams from each source.
func (r *Receiver) Count() (map[netip.Addr]int, error) {
	packets := map[netip.Addr]int{}
	return packets, r.Each(func(d Datagram) { packets[d.From.Addr()]++ })
}

func (d *Datagram) note(m unix.SocketControlMessage) {
	native := binary.NativeEndian
	switch [2]int32{m.Header.Level, m.Header.Type} {
	case [2]int32{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW}:
		d.Time = time.Unix(int64(native.Uint64(m.Data)), int64(native.Uint64(m.Data[8:])))
	case [2]int32{unix.SOL_SOCKET, unix.SO_MARK}:
		d.Mark = native.Uint32(m.Data)
	case [2]int32{unix.SOL_IP, unix.IP_TOS}:
		d.TOS = m.Data[0]
	case [2]int32{unix.SOL_IPV6, unix.IPV6_TCLASS}:
		d.TOS = uint8(native.Uint32(m.Data))
	}
}
