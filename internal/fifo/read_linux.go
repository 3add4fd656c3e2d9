package fifo

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Open opens a file for reading. If it is a pipe, each read takes the wait. An ordinary open of a
// FIFO would wait for a writer for ever.
func (w Wait) Open(path string) (fs.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		w.Note = sync.OnceFunc(w.Note)
		return polledPipe{File: file, fd: int32(file.Fd()), wait: w}, nil
	}
	return file, nil
}

// A polledPipe waits with poll, as a FIFO that has had no writer yet would read as empty.
type polledPipe struct {
	fs.File
	fd   int32
	wait Wait
}

func (p polledPipe) Read(data []byte) (int, error) {
	if err := p.wait.until(p.poll); err != nil {
		return 0, err
	}
	return p.File.Read(data)
}

func (p polledPipe) poll(within time.Duration) error {
	for end := time.Now().Add(within); ; {
		ready, err := unix.Poll([]unix.PollFd{{Fd: p.fd, Events: unix.POLLIN}}, max(0, int(time.Until(end).Milliseconds())))
		switch {
		case errors.Is(err, unix.EINTR):
		case err == nil && ready == 0:
			return ErrSilent
		default:
			return err
		}
	}
}
