package capture

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"
)

// snapBytes is the snap length that a pcap file declares: the largest that libpcap takes.
const snapBytes = 262144

// A Writer writes a capture, in little-endian order. Flush it at the end.
type Writer struct {
	out    io.Writer
	format Format
	staged staging
	// interfaces holds the link type of each pcapng interface written so far.
	interfaces []LinkType
}

// NewWriter starts a capture. It writes nothing to out before Write or Flush.
func NewWriter(out io.Writer, format Format) *Writer {
	w := &Writer{out: out, format: format}
	if format.NG {
		const version, unknownLength, optionApplication = 1, 1<<32 - 1, 4
		start := w.staged.beginBlock(blockSection, byteOrderMagic, version, unknownLength, unknownLength)
		w.staged.onlyOption(optionApplication, "weir")
		w.staged.endBlock(start)
		return w
	}
	const version = 2 | 4<<16
	magic := uint32(magicMicros)
	if format.Nanos {
		magic = magicNanos
	}
	w.staged.words(magic, version, 0, 0, snapBytes, uint32(format.LinkType))
	return w
}

// Write adds a packet, and does not keep it.
func (w *Writer) Write(record *Record) error {
	switch {
	case w.format.NG:
		w.staged.endBlock(w.beginPacket(record))
	case record.LinkType == w.format.LinkType:
		fraction := record.Time.Nanosecond()
		if !w.format.Nanos {
			fraction /= int(time.Microsecond)
		}
		w.staged.words(uint32(record.Time.Unix()), uint32(fraction), uint32(len(record.Data)), wireBytes(record))
		w.staged = append(w.staged, record.Data...)
	default:
		return fmt.Errorf("a pcap file of link type %d cannot hold link type %d", w.format.LinkType, record.LinkType)
	}
	return w.spill(windowBytes)
}

func wireBytes(record *Record) uint32 { return uint32(max(record.Length, len(record.Data))) }

// beginPacket stages a pcapng packet up to its options.
func (w *Writer) beginPacket(record *Record) (start int) {
	id, nanos := w.interfaceFor(record.LinkType), record.Time.UnixNano()
	start = w.staged.beginBlock(blockEnhancedPacket, id, uint32(nanos>>32), uint32(nanos), uint32(len(record.Data)), wireBytes(record))
	w.staged.padded(record.Data)
	return start
}

// spill writes out what is staged, once that is so many bytes.
func (w *Writer) spill(bytes int) error {
	if len(w.staged) < bytes {
		return nil
	}
	written, err := w.out.Write(w.staged)
	w.staged = slices.Delete(w.staged, 0, written)
	return err
}

// Flush writes out all that is held back.
func (w *Writer) Flush() error {
	// libpcap refuses a file without an interface, even if it has no packets.
	if w.format.NG && w.interfaces == nil {
		w.interfaceFor(LinkTypeEthernet)
	}
	return w.spill(1)
}

// interfaceFor returns the pcapng interface of a link type, which it adds if need be.
func (w *Writer) interfaceFor(linkType LinkType) (id uint32) {
	if known := slices.Index(w.interfaces, linkType); known >= 0 {
		return uint32(known)
	}
	const noSnapLength, nanoseconds = 0, "\x09"
	start := w.staged.beginBlock(blockInterface, uint32(linkType), noSnapLength)
	w.staged.onlyOption(optionTimeResolution, nanoseconds)
	w.staged.endBlock(start)
	w.interfaces = append(w.interfaces, linkType)
	return uint32(len(w.interfaces) - 1)
}

// staging is a part of a file. Two fields of 16 bits are written as one word, with the first in its low half.
type staging []byte

func (s *staging) words(words ...uint32) {
	for _, word := range words {
		*s = binary.LittleEndian.AppendUint32(*s, word)
	}
}

func (s *staging) padded(data []byte) {
	*s = append(append(*s, data...), make([]byte, padded(len(data))-len(data))...)
}

func (s *staging) beginBlock(kind uint32, fields ...uint32) (start int) {
	start = len(*s)
	s.words(kind, 0)
	s.words(fields...)
	return start
}

func (s *staging) onlyOption(code uint32, value string) {
	const endOfOptions = 0
	s.words(code | uint32(len(value))<<16)
	s.padded([]byte(value))
	s.words(endOfOptions)
}

// endBlock puts the block's length in its last word, and in its second.
func (s *staging) endBlock(start int) {
	const wordBytes = 4
	length := uint32(len(*s) + wordBytes - start)
	s.words(length)
	binary.LittleEndian.PutUint32((*s)[start+wordBytes:], length)
}
