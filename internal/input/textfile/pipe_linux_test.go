package textfile

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/expect"
	"github.com/weir/weir/internal/input"
)

func newFIFO(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	expect.Equal(t, unix.Mkfifo(path, 0o600), nil)
	return path
}

func TestSilentPipeIsGivenUp(t *testing.T) {
	path := newFIFO(t)
	wantGivenUp := func() {
		var notes []string
		rd := NewReader(func(note string) { notes = append(notes, note) })
		rd.pipeSilence = 20 * time.Millisecond
		_, err := rd.Read(path)
		expect.Invalid(t, err, "fifo", "nothing was written to it for 20ms")
		expect.Equal(t, notes, []string{"waiting up to 20ms for a program to write to the pipe " + input.Quote(path)})
	}
	wantGivenUp()

	stalled, err := os.OpenFile(path, os.O_RDWR, 0)
	expect.Equal(t, err, nil)
	defer stalled.Close()
	_, err = stalled.WriteString("192.0.2.7\n")
	expect.Equal(t, err, nil)
	wantGivenUp()
}

func TestFIFOIsReadWhenItsWriterComesLate(t *testing.T) {
	path := newFIFO(t)
	text, err := NewReader(func(string) { expect.Equal(t, os.WriteFile(path, []byte("late"), 0o600), nil) }).Read(path)
	expect.Equal(t, err, nil)
	expect.Equal(t, text, "late")
}

// This is what a shell makes of <(true).
func TestPipeWhoseWriterHasLeftIsNotWaitedFor(t *testing.T) {
	read, write, err := os.Pipe()
	expect.Equal(t, err, nil)
	defer read.Close()
	expect.Equal(t, write.Close(), nil)
	text, err := NewReader(nil).Read(fmt.Sprintf("/dev/fd/%d", read.Fd()))
	expect.Equal(t, err, nil)
	expect.Equal(t, text, "")
}
