package fifo

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

type noteChannel chan string

func (c noteChannel) Write(note []byte) (int, error) {
	c <- string(note)
	return len(note), nil
}

func newPipe(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOpeningHasALimit(t *testing.T) {
	opener := Opener{Notes: io.Discard, Limit: 10 * time.Millisecond}
	if _, err := opener.ForReading(newPipe(t)); err == nil || !strings.HasSuffix(err.Error(), "pipe: no program came to write to this pipe in 0.01 s") {
		t.Errorf("got %v", err)
	}
	if _, err := opener.ForWriting(newPipe(t)); err == nil || !strings.Contains(err.Error(), "no program came to read from") {
		t.Errorf("got %v", err)
	}
}

func TestEachWaitSaysWhatItIsFor(t *testing.T) {
	path, notes, read := newPipe(t), make(noteChannel), make(chan string)
	go func() {
		defer close(read)
		if file, err := (Opener{Notes: notes, Limit: time.Minute}).ForReading(path); err == nil {
			defer file.Close()
			data, _ := io.ReadAll(file)
			read <- string(data)
		}
	}()
	if note := <-notes; !strings.HasPrefix(note, "note: waiting up to 60 s for a program to write to the pipe") {
		t.Errorf("got %q", note)
	}
	writer, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	if note := <-notes; !strings.HasPrefix(note, "note: waiting for the other program to write to the pipe") {
		t.Errorf("got %q", note)
	}
	if _, err := writer.WriteString("late"); err != nil || writer.Close() != nil || <-read != "late" {
		t.Errorf("the data did not arrive: %v", err)
	}
}
