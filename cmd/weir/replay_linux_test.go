package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// startPipedReplay starts a replay that reads the demo capture from a pipe, and feeds it once.
func startPipedReplay(t *testing.T, stderr io.Writer, args ...string) (cmd *exec.Cmd, feed func(), end func() error) {
	t.Helper()
	demo, err := os.ReadFile("../../testdata/demo.pcap")
	if err != nil {
		t.Fatal(err)
	}
	cmd = exec.CommandContext(t.Context(), "weir", append([]string{"replay", "-", "--per", "src", "--rate", "100pps"}, args...)...)
	cmd.Stderr = stderr
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	const headerBytes = 24
	write := func(data []byte) {
		if _, err := pipe.Write(data); err != nil {
			t.Fatal(err)
		}
	}
	write(demo)
	// That is more than a pipe holds, so the replay is under way when it returns.
	feed = func() { write(bytes.Repeat(demo[headerBytes:], 8)) }
	feed()
	return cmd, feed, pipe.Close
}

func TestAnInterruptedReplayKeepsTheOldFile(t *testing.T) {
	folder := t.TempDir()
	out := filepath.Join(folder, "out.pcap")
	if err := os.WriteFile(out, []byte("good"), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd, _, _ := startPipedReplay(t, io.Discard, "-w", out, "--trace", filepath.Join(folder, "trace.csv"))
	if err := cmd.Process.Signal(unix.SIGTERM); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait()
	files, _ := os.ReadDir(folder)
	if kept, _ := os.ReadFile(out); cmd.ProcessState.ExitCode() != 1 || len(files) != 1 || string(kept) != "good" {
		t.Errorf("%v left %v, and %.9q", cmd.ProcessState, files, kept)
	}
}

func TestProgressShowsOnATerminalAndIsErased(t *testing.T) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	}
	terminal, openErr := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil || openErr != nil {
		t.Fatal(err, openErr)
	}
	cmd, feed, end := startPipedReplay(t, terminal)
	time.Sleep(progressAfter)
	feed()
	if err := errors.Join(end(), cmd.Wait(), terminal.Close()); err != nil {
		t.Fatal(err)
	}
	shown, _ := io.ReadAll(master) // It ends with EIO.
	if !regexp.MustCompile(`^(\r[\d,]+ packets, [\d.]+ [kM]B *)+\r +\r`).Match(shown) {
		t.Errorf("the terminal got %q", shown)
	}
}
