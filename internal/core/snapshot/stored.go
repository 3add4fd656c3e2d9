package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

// Version is that of the stored form, which every later release must read. The form is a run of
// snapshots. A number is an unsigned varint, and a list is a length in bytes and its items.
//
//	snapshot  version list(rule's name) fields prefix4 prefix6 taken list(flow)
//	flow      flags [list(group's name)] half... clean packets bytes packets bytes
//
// fields are a [policer.Fields], and taken is a Unix time in nanoseconds. From their low bit up, the flags
// are 1 for a penalty, two bits for the key's Kind or else 0 for per: all and 3 for a group, and a bit for
// each half of the five words of a [table.Key] that is not zero, high half first. Those halves follow,
// in four bytes each, big-endian. clean is a signed varint, of milliseconds after taken. The counts are
// those of conforming packets and then of excess ones.
const Version = 1

const (
	penalizedFlag        = 1
	kindShift, groupKind = 1, 3
	halvesShift, halves  = 3, 10
	millisecond          = int64(time.Millisecond)
	// longestNanos keeps sums of times within 64 bits.
	longestNanos = int64(50 * 365 * 24 * time.Hour)
)

// AppendBinary appends the stored form.
func (s Snapshot) AppendBinary(b []byte) ([]byte, error) {
	var flows []byte
	for f := range s.Flows {
		flows = appendFlow(flows, f)
	}
	b = appendList(binary.AppendUvarint(b, Version), []byte(s.Rule))
	for _, n := range []uint8{uint8(s.Per.Fields), s.Per.PrefixBits[0], s.Per.PrefixBits[1]} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	b = binary.AppendUvarint(b, uint64(max(s.TakenAtNanos, 0)))
	return appendList(b, flows), nil
}

func appendList(b, items []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(items))), items...)
}

func halfOf(key *table.Key, half int) uint32 { return uint32(key.Words[half/2] >> (32 - half%2*32)) }

func appendFlow(b []byte, f *Flow) []byte {
	flags := uint64(f.Key.Kind) << kindShift
	if f.Group != "" {
		flags = groupKind << kindShift
	}
	if f.Penalized {
		flags |= penalizedFlag
	}
	for half := range halves {
		if halfOf(&f.Key, half) != 0 {
			flags |= 1 << (halvesShift + half)
		}
	}
	b = binary.AppendUvarint(b, flags)
	if f.Group != "" {
		b = appendList(b, []byte(f.Group))
	}
	for half := range halves {
		if flags>>(halvesShift+half)&1 != 0 {
			b = binary.BigEndian.AppendUint32(b, halfOf(&f.Key, half))
		}
	}
	// Division rounds towards zero, so an idle flow stays clean, and a penalty is never lengthened.
	b = binary.AppendVarint(b, min(max(f.CleanInNanos, -longestNanos), longestNanos)/millisecond)
	for _, count := range f.Counts {
		b = binary.AppendUvarint(binary.AppendUvarint(b, count.Packets), count.Bytes)
	}
	return b
}

var errDamaged = errors.New("they are cut short, or a number is out of range")

// Read checks a stored form, and returns its snapshots. They go on using the data.
func Read(data []byte) (all []Snapshot, err error) {
	for r := (reader{rest: data}); len(r.rest) > 0; {
		if version := r.number(math.MaxUint32); version > Version {
			return nil, fmt.Errorf("a later release of weir wrote them, in version %d", version)
		}
		s := Snapshot{Rule: string(r.list())}
		s.Per.Fields = policer.Fields(r.number(math.MaxUint8))
		s.Per.PrefixBits = [2]uint8{uint8(r.number(32)), uint8(r.number(128))}
		s.TakenAtNanos = int64(r.number(math.MaxInt64))
		flows := r.list()
		if r.failed || !readFlows(flows, func(*Flow) bool { return true }) {
			return nil, errDamaged
		}
		s.Flows = func(yield func(*Flow) bool) { readFlows(flows, yield) }
		all = append(all, s)
	}
	return all, nil
}

func readFlows(data []byte, yield func(*Flow) bool) (isWhole bool) {
	r := reader{rest: data}
	var f Flow
	for len(r.rest) > 0 {
		r.flow(&f)
		if r.failed || !yield(&f) {
			return false
		}
	}
	return true
}

// A reader reads zeros once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() { r.rest, r.failed = nil, true }

func (r *reader) number(most uint64) uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > most {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) list() []byte {
	length := r.number(math.MaxUint64)
	if length > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	items := r.rest[:length]
	r.rest = r.rest[length:]
	return items
}

func (r *reader) flow(f *Flow) {
	flags := r.number(1<<(halvesShift+halves) - 1)
	*f = Flow{Penalized: flags&penalizedFlag != 0}
	if kind := flags >> kindShift & 3; kind == groupKind {
		f.Group = string(r.list())
	} else {
		f.Key.Kind = table.Kind(kind)
	}
	for half := 0; flags>>(halvesShift+half) != 0; half++ {
		if flags>>(halvesShift+half)&1 == 0 {
			continue
		}
		if len(r.rest) < 4 {
			r.fail()
			return
		}
		f.Key.Words[half/2] |= uint64(binary.BigEndian.Uint32(r.rest)) << (32 - half%2*32)
		r.rest = r.rest[4:]
	}
	zigzag := r.number(2 * uint64(longestNanos/millisecond))
	f.CleanInNanos = (int64(zigzag>>1) ^ -int64(zigzag&1)) * millisecond
	for i := range f.Counts {
		f.Counts[i] = policer.Count{Packets: r.number(math.MaxUint64), Bytes: r.number(math.MaxUint64)}
	}
}
