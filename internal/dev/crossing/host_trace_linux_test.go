package crossing

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A trace is what became of a command that was to be killed before one of its writes.
type trace struct {
	// status is -1 if it was killed.
	status int
	output string
	writes int
	// unsynced has the files that it wrote to and did not sync. A kill leaves those writes in the kernel, and a power cut does not.
	unsynced map[string]bool
}

// killAtWrite runs a command, and kills it as it enters its nth system call that changes a file, a map or a hook.
func (h *host) killAtWrite(c command, n int) trace {
	h.note("# killed before its write number %d, if it gets so far:\n%s", n, c.line(""))
	input, err := os.CreateTemp(h.dir, "input")
	h.must(err)
	defer input.Close()
	_, err = input.WriteAt([]byte(c.input), 0)
	h.must(err)
	log, err := os.CreateTemp(h.dir, "log")
	h.must(err)
	defer log.Close()

	cmd, t := h.prepare(c), trace{unsynced: map[string]bool{}}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	// Only the thread that has started a command may trace it.
	h.must(h.near.Do(func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		limit := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
		defer limit.Stop()
		return errors.Join(t.follow(cmd.Process.Pid, n), cmd.Process.Release())
	}))
	output, err := os.ReadFile(log.Name())
	h.must(err)
	t.output = string(output)
	if t.status < 0 && t.writes < n {
		h.t.Fatalf("%s does not end:\n%s", c.line(""), output)
	}
	return t
}

// follow counts the writes of all threads together, which strace's injection does not.
func (t *trace) follow(pid, last int) error {
	const inSyscall = unix.SIGTRAP | 0x80
	for isFirst := true; ; isFirst = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case !status.Stopped() && thread == pid:
			t.status = status.ExitStatus()
			return nil
		case !status.Stopped():
			continue
		case isFirst:
			err = unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL)
		case status.StopSignal() == inSyscall && t.writes < last:
			t.note(thread)
		}
		if t.writes == last {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have been killed already.
			continue
		}
		if err != nil {
			return err
		}
		signal := status.StopSignal()
		if signal == inSyscall || signal == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // The thread may have ended with its process.
	}
}

// syscallInfo is the kernel's ptrace_syscall_info, as it is on entry.
type syscallInfo struct {
	op        uint8
	_         [23]byte
	number    uint64
	arguments [6]uint64
}

var writingBPFCommands = []uint64{
	unix.BPF_MAP_UPDATE_ELEM, unix.BPF_MAP_DELETE_ELEM, unix.BPF_MAP_UPDATE_BATCH, unix.BPF_MAP_DELETE_BATCH,
	unix.BPF_PROG_ATTACH, unix.BPF_LINK_CREATE, unix.BPF_LINK_UPDATE,
}

// note counts the system call that a thread is entering, if that writes.
func (t *trace) note(thread int) {
	var call syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread),
		unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	if errno != 0 || call.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return
	}
	file := func() string {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, call.arguments[0]))
		return path
	}
	switch call.number {
	case unix.SYS_PWRITE64:
		// SQLite makes its shared memory anew after a crash.
		if path := file(); strings.Contains(path, stateFolder) && !strings.HasSuffix(path, "-shm") {
			t.unsynced[path] = true
		}
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		delete(t.unsynced, file())
	case unix.SYS_FTRUNCATE, unix.SYS_UNLINKAT, unix.SYS_EXIT_GROUP:
	case unix.SYS_BPF:
		if !slices.Contains(writingBPFCommands, call.arguments[0]) {
			return
		}
	default:
		return
	}
	t.writes++
}
