package policer

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/expect"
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
		rd := Parser{Note: func(note string) { notes = append(notes, note) }}.newReader("")
		rd.pipeSilence = 20 * time.Millisecond
		_, err := rd.parse([]byte(oneRule("block: true, match: {src: '@" + path + "'}")))
		expect.Invalid(t, err, "fifo", "nothing was written to it for 20ms")
		wantNote(t, notes, "waiting up to 20ms for a program to write to the pipe")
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
	p, _, err := Parser{Note: func(string) { expect.Equal(t, os.WriteFile(path, []byte(oneRule("block: true")), 0o600), nil) }}.Load(path)
	expect.Equal(t, err, nil)
	expect.Equal(t, p, mustParse(t, oneRule("block: true")))
}

// This is what a shell makes of <(true).
func TestPipeWhoseWriterHasLeftIsNotWaitedFor(t *testing.T) {
	read, write, err := os.Pipe()
	expect.Equal(t, err, nil)
	defer read.Close()
	expect.Equal(t, write.Close(), nil)
	_, err = ParseFile(fmt.Sprintf("/dev/fd/%d", read.Fd()))
	expect.Invalid(t, err, "the policy is empty")
}
