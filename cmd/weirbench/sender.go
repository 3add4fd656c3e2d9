//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

const batchPackets = 256

// A message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	_      uint32 // the bytes sent
}

// A frameSender sends IPv4 frames over a veth pair. The other end receives them on the same core,
// before the system call returns, so the time to send includes the policer's.
type frameSender struct {
	socket       *testnet.PacketSocket
	frames       [batchPackets][]byte
	messages     [batchPackets]message
	sourceOffset int
	sourceMask   uint32
}

func (r *race) newFrameSender(pair *testnet.Pair) (*frameSender, error) {
	socket, err := pair.Peer.NewPacketSocket(testnet.Device, 0)
	if err != nil {
		return nil, err
	}
	r.atEnd(socket.Close)
	frame, sourceOffset, err := r.frame(pair.Host.Link.Attrs().HardwareAddr)
	if err != nil {
		return nil, err
	}
	s := &frameSender{socket: socket, sourceOffset: sourceOffset, sourceMask: r.sourceMask}
	for i := range s.frames {
		s.frames[i] = slices.Clone(frame)
		s.messages[i].header.Iov = &unix.Iovec{Base: &s.frames[i][0]}
		s.messages[i].header.Iov.SetLen(len(frame))
		s.messages[i].header.SetIovlen(1)
	}
	return s, socket.SetOption(unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1)
}

// send times the system calls alone.
func (s *frameSender) send(packets int, inOrder bool) (float64, error) {
	var elapsed time.Duration
	for sent := 0; sent < packets; {
		batch := min(batchPackets, packets-sent)
		for i, frame := range s.frames[:batch] {
			drawn := uint32(sent + i)
			if !inOrder {
				drawn = rand.Uint32()
			}
			binary.BigEndian.PutUint32(frame[s.sourceOffset:], firstSource|drawn&s.sourceMask)
			setChecksum(frame[14:34])
		}
		start := time.Now()
		n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(s.socket.FD()), uintptr(unsafe.Pointer(&s.messages)), uintptr(batch), 0, 0, 0)
		elapsed += time.Since(start)
		if errno != 0 {
			return 0, fmt.Errorf("send frames: %w", errno)
		}
		sent += int(n)
	}
	return float64(elapsed) / float64(packets), nil
}

// setChecksum is needed because iptables sees only valid headers.
func setChecksum(header []byte) {
	header[10], header[11] = 0, 0
	var sum uint32
	for word := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum&0xffff + sum>>16
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
}
