package capture

import (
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
func (w *Writer) WriteCommented(record *Record, comment string) error {
	if !w.format.NG || len(comment) > math.MaxUint16 {
		return errors.New("a comment needs pcapng, and has at most 65,535 bytes")
	}
	start := w.beginPacket(record)
	w.staged.onlyOption(optionComment, comment)
	w.staged.endBlock(start)
	return w.spill(windowBytes)
}
