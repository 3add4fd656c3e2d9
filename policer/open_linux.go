package policer

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
)

// openFile opens a file whose reads wait for a bounded time. An ordinary open of a FIFO would
// wait for a writer for ever.
func (rd *reader) openFile(path string) (fs.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return &pipe{file: file, rd: rd}, nil
	}
	return file, nil
}

// A pipe is a FIFO, or the end of a shell's pipeline.
type pipe struct {
	file  *os.File
	rd    *reader
	noted bool
}

func (p *pipe) Stat() (fs.FileInfo, error) { return p.file.Stat() }
func (p *pipe) Close() error               { return p.file.Close() }

// Read waits with poll, as a FIFO that has had no writer yet would read as empty.
func (p *pipe) Read(data []byte) (int, error) {
	const noteAfter = time.Second
	for start := time.Now(); ; {
		step := min(noteAfter, p.rd.pipeSilence/2)
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(p.file.Fd()), Events: unix.POLLIN}}, int(step.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case ready > 0:
			return p.file.Read(data)
		case !p.noted:
			p.noted = true
			p.rd.note.Printf("waiting up to %s for a program to write to the pipe %s", quantity.FormatDuration(p.rd.pipeSilence), input.Quote(p.file.Name()))
		case time.Since(start) >= p.rd.pipeSilence:
			return 0, input.Errorf("it is a pipe, and nothing was written to it for %s: start its writer, or save the text in a file", quantity.FormatDuration(p.rd.pipeSilence))
		}
	}
}
