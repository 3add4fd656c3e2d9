//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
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

// A frameSender sends IPv4 frames from the workload's sources into a veth.
type frameSender struct {
	socket       *testnet.PacketSocket
	frames       [batchPackets][]byte
	messages     [batchPackets]message
	sourceOffset int
	// Sources differ from the first in the bits of the mask.
	firstSource, sourceMask uint32
}

func (r *race) newFrameSender(from *testnet.Namespace, device string, to net.HardwareAddr) (*frameSender, error) {
	socket, err := from.NewPacketSocket(device, 0)
	if err != nil {
		return nil, err
	}
	r.atEnd(socket.Close)
	frame, sourceOffset, err := r.frame(to)
	if err != nil {
		return nil, err
	}
	s := &frameSender{socket: socket, sourceOffset: sourceOffset, firstSource: firstSource, sourceMask: r.sourceMask}
	for i := range s.frames {
		s.frames[i] = slices.Clone(frame)
		s.messages[i].header.Iov = &unix.Iovec{Base: &s.frames[i][0]}
		s.messages[i].header.Iov.SetLen(len(frame))
		s.messages[i].header.SetIovlen(1)
	}
	return s, socket.SetOption(unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1)
}

// send times the system calls alone. The veth's other end receives the frames on the same core
// before each call returns, so that time includes a policer's there.
func (s *frameSender) send(packets int, inOrder bool) (float64, error) {
	var elapsed time.Duration
	for sent := 0; sent < packets; {
		batch := min(batchPackets, packets-sent)
		s.draw(sent, batch, inOrder)
		start := time.Now()
		n, err := s.write(batch)
		elapsed += time.Since(start)
		if err != nil {
			return 0, err
		}
		sent += n
	}
	return float64(elapsed) / float64(packets), nil
}

// draw gives the next batch its sources, after so many frames have been sent.
func (s *frameSender) draw(sent, batch int, inOrder bool) {
	for i, frame := range s.frames[:batch] {
		drawn := uint32(sent + i)
		if !inOrder {
			drawn = rand.Uint32()
		}
		binary.BigEndian.PutUint32(frame[s.sourceOffset:], s.firstSource|drawn&s.sourceMask)
		setChecksum(frame[14:34])
	}
}

func (s *frameSender) write(batch int) (sent int, err error) {
	n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(s.socket.FD()), uintptr(unsafe.Pointer(&s.messages)), uintptr(batch), 0, 0, 0)
	if errno != 0 {
		return 0, fmt.Errorf("send frames: %w", errno)
	}
	return int(n), nil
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
