package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// childVariable makes the test binary a process that makes one change: "attach|cut|together|update HOOK DIRECTION".
const childVariable = "WEIR_TEST_CHANGE"

// The tracer follows only the child's first thread, so the child must stay on it.
func init() { //nolint:gochecknoinits // Only init can keep the main goroutine on the first thread.
	if os.Getenv(childVariable) != "" {
		runtime.LockOSThread()
	}
}

// The two policies differ in each rule, so that a mix of them would show.
var (
	oldRules = []string{"name: old, match: {src: " + heavy + "}, block: true", plenty}
	newRules = []string{plenty, "name: new, match: {src: " + light + "}, per: src, rate: 1/day, burst: 1, start: empty, max-flows: 64"}
)

func runChild(job string) (status int) {
	words := strings.Fields(job)
	var o Options
	err := errors.Join(o.Hook.UnmarshalText([]byte(words[1])), o.Direction.UnmarshalText([]byte(words[2])))
	switch {
	case err != nil:
	case words[0] == "attach":
		_, err = aliasedHost().attach(testnet.Device, policyOf(newRules...), o)
	case words[0] == "cut":
		_, err = Attach(testnet.LAN, policyOf(letAll), cutThrough)
	case words[0] == "together":
		_, err = aliasedHost().attachTogether(teamOfThree, policyOf(newRules...), o)
	default:
		var a *Attachment
		a, err = Open(testnet.Device, o.Direction)
		if err == nil {
			err = a.Update(func(p *policer.Policy) error {
				*p = *policyOf(newRules...)
				return nil
			})
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func TestAKillAtAnyStepLeavesTheOldStateOrTheNew(t *testing.T) {
	for job, before := range map[string]string{"attach": "none", "update": "old"} {
		t.Run(job, func(t *testing.T) {
			each(t, threePoints, testnet.Options{}, func(r *rig) {
				var states []string
				// Each child is the next command after a kill, and the last must run to its end.
				for step, state := 1, "none"; ; step++ {
					r.goBack(state, before)
					var killed bool
					r.check(r.Host.Do(func() (err error) {
						killed, err = killAfterStep(step, fmt.Sprint(job, " ", r.hook, " ", r.direction), func(string) bool { return true })
						return err
					}))
					state = r.state()
					if !killed {
						equal(r, "state after a whole run", state, "new")
						break
					}
					states = append(states, state)
				}
				r.Logf("killed after each of %d steps", len(states))
				if !slices.Equal(slices.Compact(slices.Clone(states)), []string{before, "new"}) {
					r.Errorf("the kills left %v, want %s up to some step and new from there on", states, before)
				}
			})
		})
	}
}

// goBack restores the state from before the change, so that every child has the same steps to take.
func (r *rig) goBack(state, before string) {
	if before == "old" {
		if state != before {
			r.attach(oldRules...)
		}
		return
	}
	for _, a := range r.list() {
		r.check(a.Detach())
	}
	// This fails where there is no such qdisc.
	_ = r.Host.Netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: filterQdiscAttrs(r.Host.Link)})
}

// state returns none, old or new, if the stored policy and real packets agree on that.
func (r *rig) state() string {
	r.check(errors.Join(r.sender(heavy, 9).Send(1), r.sender(light, 9).Send(1)))
	got := r.arrived()
	var names []string
	for _, a := range r.list() {
		for _, rule := range r.stats(a).Rules {
			names = append(names, rule.Name)
		}
	}
	seen := fmt.Sprint(names, got[netip.MustParseAddr(heavy)], got[netip.MustParseAddr(light)])
	if state, ok := map[string]string{"[] 1 1": "none", "[old plenty] 0 1": "old", "[plenty new] 1 0": "new"}[seen]; ok {
		return state
	}
	return seen
}

// killAfterStep runs the job under ptrace, and sends SIGKILL as it returns from the nth step that counts.
// A step is a system call that changes something in the kernel, and differs from the one before.
// The caller's goroutine is locked to its thread.
func killAfterStep(n int, job string, counts func(step string) bool) (killed bool, err error) {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+job), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		return false, err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	pid := cmd.Process.Pid
	var previous string
	for started := false; ; started = true {
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, 0, nil); err != nil {
			return false, err
		}
		forward := 0
		switch {
		case !status.Stopped() && status.ExitStatus() != 0:
			return false, fmt.Errorf("the child failed with status %d", status.ExitStatus())
		case !status.Stopped():
			return false, nil
		case !started:
			err = unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
		case status.StopSignal() != unix.SIGTRAP|0x80:
			forward = int(status.StopSignal())
		case n == 0:
			return true, nil
		default:
			if step := stepAt(pid); step != "" && counts(step) && (step != previous || isSwap(step)) {
				previous, n = step, n-1
			}
		}
		err = errors.Join(err, unix.PtraceSyscall(pid, forward))
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return false, err
		}
	}
}

// isSwap tells the steps that can give an interface a program. Each counts, since a team has many.
func isSwap(step string) bool {
	return step == fmt.Sprint("bpf ", unix.BPF_PROG_ATTACH) || strings.HasPrefix(step, "netlink")
}

// stepAt names the system call that the stopped process is entering, if it is a step.
func stepAt(pid int) string {
	var call struct {
		op     uint8
		_      [23]byte
		number uint64
		args   [6]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid),
		unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	if errno != 0 || call.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return ""
	}
	commands := []uint64{unix.BPF_PROG_LOAD, unix.BPF_PROG_ATTACH}
	if !testing.Short() {
		commands = append(commands, unix.BPF_MAP_CREATE, unix.BPF_MAP_UPDATE_ELEM,
			unix.BPF_MAP_UPDATE_BATCH, unix.BPF_MAP_FREEZE, unix.BPF_PROG_BIND_MAP)
	}
	switch {
	case call.number == unix.SYS_BPF && slices.Contains(commands, call.args[0]):
		return fmt.Sprint("bpf ", call.args[0])
	case call.number == unix.SYS_FCNTL && call.args[1] == unix.F_OFD_SETLKW:
		return "lock"
	case call.number == unix.SYS_SENDTO:
		header := make([]byte, 8)
		_, _ = unix.PtracePeekData(pid, uintptr(call.args[1]), header)
		// Netlink's message types come in fours: new, delete, get, set.
		if kind := binary.NativeEndian.Uint16(header[4:]); kind%4 != 2 {
			return fmt.Sprint("netlink ", kind)
		}
	}
	return ""
}
