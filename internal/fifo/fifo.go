// Package fifo opens files that may be named pipes, which wait for a program at their other end.
package fifo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// ErrSilent says that a wait reached its limit.
var ErrSilent = errors.New("nothing came from the pipe's other end")

// A Wait is for the program at a pipe's other end.
type Wait struct {
	NoteAfter, Limit time.Duration
	// Note is called on the waiting goroutine, once the wait has lasted for NoteAfter.
	Note func()
}

// until waits by a function that returns ErrSilent if nothing happens within a time.
func (w Wait) until(ready func(within time.Duration) error) error {
	if err := ready(w.NoteAfter); !errors.Is(err, ErrSilent) {
		return err
	}
	w.Note()
	return ready(w.Limit - w.NoteAfter)
}

// An Opener opens files, and tells of long waits for those that are pipes.
type Opener struct {
	// Notes is told what is being waited for, once a wait has lasted for NoteAfter.
	Notes     io.Writer
	NoteAfter time.Duration
	// Limit bounds the wait for the other end to be opened. Waits for data have no bound,
	// since a live capture may be quiet for any length of time.
	Limit time.Duration
}

// NewOpener returns an Opener with times that suit someone at a terminal.
func NewOpener(notes io.Writer) Opener {
	return Opener{Notes: notes, NoteAfter: 2 * time.Second, Limit: time.Minute}
}

// A File is the part of an os.File that can be watched.
type File interface {
	fs.File
	io.Writer
}

// ForReading opens a file as os.Open does.
func (o Opener) ForReading(path string) (fs.File, error) {
	return o.open(path, os.O_RDONLY, "write to")
}

// ForWriting opens a file that exists, and does not empty it.
func (o Opener) ForWriting(path string) (File, error) { return o.open(path, os.O_WRONLY, "read from") }

// open takes as otherEnd what the program at the other end must do.
func (o Opener) open(path string, flag int, otherEnd string) (File, error) {
	if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		file, err := os.OpenFile(path, flag, 0)
		if err != nil {
			return nil, err
		}
		return file, nil
	}
	// Nothing interrupts the system call, so it is made aside and abandoned at the limit.
	var file *os.File
	opened, abandoned := make(chan error), make(chan struct{})
	go func() {
		var err error
		file, err = os.OpenFile(path, flag, 0)
		select {
		case opened <- err:
		case <-abandoned:
			_ = file.Close() // It was never used.
		}
	}()
	note := func() {
		fmt.Fprintf(o.Notes, "note: waiting up to %g s for a program to %s the pipe %q\n", o.Limit.Seconds(), otherEnd, path)
	}
	err := Wait{NoteAfter: o.NoteAfter, Limit: o.Limit, Note: note}.until(func(within time.Duration) error {
		select {
		case err := <-opened:
			return err
		case <-time.After(within):
			return ErrSilent
		}
	})
	if errors.Is(err, ErrSilent) {
		close(abandoned)
		err = &fs.PathError{Op: "open", Path: path, Err: fmt.Errorf("no program came to %s this pipe in %g s", otherEnd, o.Limit.Seconds())}
	}
	if err != nil {
		return nil, err
	}
	return &pipe{File: file, noteAfter: o.NoteAfter, note: sync.OnceFunc(func() {
		fmt.Fprintf(o.Notes, "note: waiting for the other program to %s the pipe %q\n", otherEnd, path)
	})}, nil
}

// A pipe tells of the first read or write that takes long.
type pipe struct {
	File
	noteAfter time.Duration
	note      func()
}

func (p *pipe) Read(data []byte) (int, error) {
	defer time.AfterFunc(p.noteAfter, p.note).Stop()
	return p.File.Read(data)
}

func (p *pipe) Write(data []byte) (int, error) {
	defer time.AfterFunc(p.noteAfter, p.note).Stop()
	return p.File.Write(data)
}
