package testnet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A PacketSocket sends and receives whole frames on one interface.
type PacketSocket struct{ socket }

// NewPacketSocket opens an AF_PACKET socket on the interface. It receives the frames of one
// EtherType, after XDP and TC; with unix.ETH_P_ALL all frames, after XDP but before TC
// ingress; and with 0 none.
func (n *Namespace) NewPacketSocket(device string, etherType uint16) (*PacketSocket, error) {
	link, err := n.Netlink.LinkByName(device)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", device, err)
	}
	s, err := n.socket(unix.AF_PACKET, unix.SOCK_RAW)
	if err != nil {
		return nil, err
	}
	networkOrder := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
	err = s.closeOnError(unix.Bind(s.fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index, Protocol: networkOrder}))
	if err != nil {
		return nil, err
	}
	return &PacketSocket{s}, nil
}

// Send sends a frame. One that is dropped on egress counts as sent.
func (s *PacketSocket) Send(frame []byte) error {
	if _, err := unix.Write(s.fd, frame); err != nil && !errors.Is(err, unix.ENOBUFS) {
		return fmt.Errorf("send a frame: %w", err)
	}
	return nil
}

// SendByRing sends a frame of up to 2,000 bytes through a TX ring, which leaves all but its
// link header outside the packet's linear area. A socket can do so once, and nothing else after.
func (s *PacketSocket) SendByRing(frame []byte) error {
	page := os.Getpagesize()
	request := unix.TpacketReq{Block_size: uint32(page), Block_nr: 1, Frame_size: uint32(page), Frame_nr: 1}
	if err := errors.Join(
		s.SetOption(unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V2),
		unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, unix.PACKET_TX_RING, &request),
	); err != nil {
		return fmt.Errorf("make a TX ring: %w", err)
	}
	ring, err := unix.Mmap(s.fd, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map a TX ring: %w", err)
	}
	copy(ring[unix.SizeofTpacket2Hdr:], frame)
	*(*unix.Tpacket2Hdr)(unsafe.Pointer(&ring[0])) = unix.Tpacket2Hdr{Status: unix.TP_STATUS_SEND_REQUEST, Len: uint32(len(frame))}
	return errors.Join(s.Send(nil), unix.Munmap(ring))
}

// Drain returns the frames that arrive until none has come for 100 ms.
func (s *PacketSocket) Drain() (frames [][]byte, err error) {
	buffer := make([]byte, 1<<17)
	err = s.drain(func() error {
		n, err := unix.Read(s.fd, buffer)
		if err == nil {
			frames = append(frames, slices.Clone(buffer[:n]))
		}
		return err
	})
	return frames, err
}
