package policer

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func newFIFO(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	wantEqual(t, unix.Mkfifo(path, 0o600), nil)
	return path
}

func TestSilentPipeIsGivenUp(t *testing.T) {
	path := newFIFO(t)
	wantGivenUp := func() {
		var notes []string
		rd := Parser{Note: func(note string) { notes = append(notes, note) }}.newReader("")
		rd.pipeSilence = 20 * time.Millisecond
		_, err := rd.parse([]byte(oneRule("block: true, match: {src: '@" + path + "'}")))
		wantInvalid(t, err, "fifo", "nothing was written to it for 20ms")
		wantNote(t, notes, "waiting up to 20ms for a program to write to the pipe")
	}
	wantGivenUp()

	stalled, err := os.OpenFile(path, os.O_RDWR, 0)
	wantEqual(t, err, nil)
	defer stalled.Close()
	_, err = stalled.WriteString("192.0.2.7\n")
	wantEqual(t, err, nil)
	wantGivenUp()
}

func TestFIFOIsReadWhenItsWriterComesLate(t *testing.T) {
	path := newFIFO(t)
	p, _, err := Parser{Note: func(string) { wantEqual(t, os.WriteFile(path, []byte(oneRule("block: true")), 0o600), nil) }}.Load(path)
	wantEqual(t, err, nil)
	wantEqual(t, p, mustParse(t, oneRule("block: true")))
}

// This is what a shell makes of <(true).
func TestPipeWhoseWriterHasLeftIsNotWaitedFor(t *testing.T) {
	read, write, err := os.Pipe()
	wantEqual(t, err, nil)
	defer read.Close()
	wantEqual(t, write.Close(), nil)
	_, err = ParseFile(fmt.Sprintf("/dev/fd/%d", read.Fd()))
	wantInvalid(t, err, "the policy is empty")
}
