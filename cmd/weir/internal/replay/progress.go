package replay

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/stdio"
	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/internal/text/figures"
)

const (
	// A run that ends before progressAfter shows no bar at all.
	progressAfter, progressEvery = 500 * time.Millisecond, 100 * time.Millisecond
	progressCells                = 24
)

// A progressBar keeps one line up to date on a terminal, and elsewhere writes nothing.
type progressBar struct {
	out      io.Writer
	timeline *capture.Timeline
	due      time.Time
	shown    int
}

func newProgressBar(timeline *capture.Timeline) *progressBar {
	out := io.Discard
	if stdio.IsTerminal(os.Stderr) {
		out = os.Stderr
	}
	return &progressBar{out: out, timeline: timeline, due: time.Now().Add(progressAfter)}
}

func (b *progressBar) update(packets uint64) {
	if time.Now().Before(b.due) {
		return
	}
	read, size := b.timeline.Progress()
	line := fmt.Sprintf("%s, %s", figures.Counted(packets, "packet"), figures.Bytes(uint64(read)))
	if size > 0 {
		read = min(read, size) // A file may still be growing.
		line = fmt.Sprintf("[%-*s] %3d%%  %s", progressCells, strings.Repeat("#", int(progressCells*read/size)), 100*read/size, line)
	}
	fmt.Fprintf(b.out, "\r%-*s", b.shown, line)
	b.due, b.shown = time.Now().Add(progressEvery), max(b.shown, len(line))
}

func (b *progressBar) erase() {
	if b.shown > 0 {
		fmt.Fprintf(b.out, "\r%*s\r", b.shown, "")
	}
}
