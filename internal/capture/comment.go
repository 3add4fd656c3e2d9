package capture

import (
	"encoding/binary"
	"errors"
	"math"
	"regexp"
	"strconv"
)

const optionComment = 1

// ownComment is the form of what weir capture says of a packet. A rule's name comes last, and may hold anything.
var ownComment = regexp.MustCompile(`^verdict=[a-z]+(?: banned)?(?: monitor)?(?: segments=(\d{1,5}))?(?:$| rule=)`)

// segmentsIn returns how many packets a comment of weir capture says that the kernel counted, or 0 for any other comment.
func segmentsIn(comment []byte) int {
	found := ownComment.FindSubmatch(comment)
	if found == nil {
		return 0
	}
	segments, _ := strconv.Atoi(string(found[1]))
	return max(segments, 1)
}

// WriteCommented is Write with a comment on the packet, which only pcapng can hold.
// pcapgo writes no options for packets, so the comment is added to the block that it staged.
func (w *Writer) WriteCommented(record *Record, comment string) error {
	if !w.format.NG || len(comment) > math.MaxUint16 {
		return errors.New("a comment needs pcapng, and has at most 65,535 bytes")
	}
	if err := w.stage(record); err != nil {
		return err
	}
	if err := w.ng.Flush(); err != nil {
		return err
	}
	// A block has its length in its second word, and again in its last.
	const wordBytes = 4
	order, end := binary.LittleEndian, w.staged.Len()-wordBytes
	start := w.staged.Len() - int(order.Uint32(w.staged.Bytes()[end:]))
	tail := order.AppendUint16(order.AppendUint16(nil, optionComment), uint16(len(comment)))
	// The zeros pad the comment, and then end the options.
	tail = append(append(tail, comment...), make([]byte, padded(len(comment))-len(comment)+wordBytes)...)
	blockBytes := uint32(end - start + len(tail) + wordBytes)
	w.staged.Truncate(end)
	w.staged.Write(order.AppendUint32(tail, blockBytes))
	order.PutUint32(w.staged.Bytes()[start+wordBytes:], blockBytes)
	return w.spill()
}
