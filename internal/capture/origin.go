package capture

import (
	"encoding/binary"
	"strconv"
)

// An Origin says where a packet was captured, as far as the capture tells.
type Origin struct {
	Interface Interface
	Direction Direction
}

// An Interface is a capture's own account of a network interface. It is zero if there is none.
type Interface struct {
	// Name is known only in pcapng.
	Name string
	// Index is the capturing kernel's index in SLL2 and NFLOG, and otherwise the interface's
	// place in its pcapng section, from 0.
	Index uint32
	Known bool
}

// Is reports whether text is the interface's name or index.
func (i Interface) Is(text string) bool {
	return i.Known && (text == i.Name || text == strconv.FormatUint(uint64(i.Index), 10))
}

// A Direction says whether the capturing host received a packet or sent it.
type Direction uint8

// The directions, numbered as in a pcapng packet's flags.
const (
	DirectionUnknown Direction = iota
	DirectionIn
	DirectionOut
)

// String returns the word that tcpdump -Q takes.
func (d Direction) String() string { return [...]string{"unknown", "in", "out"}[d] }

// The layout of Linux's cooked headers. Their numbers are big-endian in any file.
const (
	sllBytes, sll2Bytes                       = 16, 20
	sll2IndexOffset, sll2HardwareOffset       = 4, 8
	sllPacketTypeOffset, sll2PacketTypeOffset = 1, 10
	// packetOutgoing is the one packet type that the host sends. The others tell whom a
	// received packet was addressed to.
	packetOutgoing = 4
)

func (o *Origin) readSLL(data []byte) {
	if len(data) >= sllBytes {
		o.Direction = cookedDirection(data[sllPacketTypeOffset])
	}
}

// readSLL2 replaces the interface of a pcapng file, which for these packets is usually "any".
func (o *Origin) readSLL2(data []byte) {
	if len(data) < sll2Bytes {
		return
	}
	o.Direction = cookedDirection(data[sll2PacketTypeOffset])
	if index := binary.BigEndian.Uint32(data[sll2IndexOffset:]); index != 0 {
		// Field by field: a literal is built aside and copied, which stalls on its own stores.
		o.Interface.Name, o.Interface.Index, o.Interface.Known = "", index, true
	}
}

func cookedDirection(packetType byte) Direction {
	if packetType == packetOutgoing {
		return DirectionOut
	}
	return DirectionIn
}
