package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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
	time.Sleep(500 * time.Millisecond) // A shorter run shows no bar.
	feed()
	if err := errors.Join(end(), cmd.Wait(), terminal.Close()); err != nil {
		t.Fatal(err)
	}
	shown, _ := io.ReadAll(master) // It ends with EIO.
	if !regexp.MustCompile(`^(\r[\d,]+ packets, [\d.]+ [kM]B *)+\r +\r`).Match(shown) {
		t.Errorf("the terminal got %q", shown)
	}
}

func TestAWaitForANamedPipeIsToldAndInterrupted(t *testing.T) {
	for name, args := range map[string][]string{
		"output":  {"../../testdata/demo.pcap", "--block", "--trace"},
		"capture": {"--block"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			pipe := filepath.Join(folder, "pipe")
			if err := unix.Mkfifo(pipe, 0o600); err != nil {
				t.Fatal(err)
			}
			// A shell's background job ignores SIGINT, and would pass that on.
			command := []string{"--default-signal=INT", "weir", "replay", "-w", filepath.Join(folder, "out.pcap")}
			cmd := exec.CommandContext(t.Context(), "env", slices.Concat(command, args, []string{pipe})...)
			stderr, err := cmd.StderrPipe()
			if err != nil || cmd.Start() != nil {
				t.Fatal("cannot start weir", err)
			}
			said := bufio.NewReader(stderr)
			if note, _ := said.ReadString('\n'); !strings.Contains(note, "waiting up to 60 s") || !strings.Contains(note, pipe) {
				t.Errorf("got %q", note)
			}
			if err := cmd.Process.Signal(os.Interrupt); err != nil {
				t.Fatal(err)
			}
			rest, _ := io.ReadAll(said)
			err = cmd.Wait()
			if files, _ := os.ReadDir(folder); err == nil || len(files) != 1 || bytes.Contains(rest, []byte("no program came")) {
				t.Errorf("%v left %v, and said %q", err, files, rest)
			}
		})
	}
}

func TestASweepThatCannotFitIsRefused(t *testing.T) {
	for _, limit := range []string{"--as=4000000000", "--data=4000000000"} {
		cmd := exec.Command("prlimit", limit, "weir", "replay", "../../testdata/demo.pcap",
			"--per", "src", "--max-flows", "16777216", "--sweep", "1pps,2pps,3pps")
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != exitFailed || !bytes.HasPrefix(out, []byte("weir: not enough memory: the policy takes")) {
			t.Errorf("%s: %v: %.300s", limit, cmd.ProcessState, out)
		}
	}
}
