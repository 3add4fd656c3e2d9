//go:build !guest

package main_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func warningSeries(direction, kind string) string {
	return fmt.Sprintf(`weir_warning{direction=%q,interface="eth0",kind=%q}`, direction, kind)
}

// watchdog returns the process that waits to undo a change to eth0's ingress, found by its ticket.
func (h *host) watchdog() *os.Process {
	h.t.Helper()
	ticket := rundir.System.Path(fmt.Sprintf("confirm-%x-ingress", h.key()))
	var pid int
	_, err := fmt.Sscanf(h.sh("find /proc/[0-9]*/fd/3 -lname "+ticket+" 2>/dev/null || true"), "/proc/%d/", &pid)
	h.must(err)
	process, err := os.FindProcess(pid)
	h.must(err)
	h.t.Cleanup(func() { _ = process.Kill() })
	return process
}

func (h *host) expectEnded(process *os.Process) {
	h.t.Helper()
	h.eventually("the watchdog to end", func() bool {
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/3", process.Pid))
		return err != nil
	})
}

func TestRollbackOutlastsAStoppedSet(t *testing.T) {
	h := newHost(t)
	h.sh("weir attach eth0 --per src --rate 10pps; weir set eth0 oops --exempt --proto tcp --confirm 1h")
	watchdog := h.watchdog()
	set, holder := h.stopSetUnderLock("default")
	h.must(watchdog.Signal(syscall.SIGTERM)) // The time is up at once.
	h.expectOutput("weir status eth0", "could not undo a change that was not confirmed, and weir keeps trying: the interface is locked by "+holder)
	h.must(set.Process.Signal(syscall.SIGCONT))
	h.expectPoliced("eth0:default")
	h.expectOutput("weir status eth0 --json", `"kind": "rolled_back"`)
	h.expectOutput("cat /run/weir/rollback.log", holder)
	if out := h.sh("weir set eth0 default --rate 20pps; weir status eth0"); strings.Contains(out, "warning") {
		t.Errorf("after the next change:\n%s", out)
	}
}

func TestRollbackIsRetriedUntilTheInterfaceTakesIt(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("unconfirmed"))
	h.sh("weir attach eth0 --per src --rate 1mbit --burst 2kB")
	// The earlier policy's burst is too small for this MTU.
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 9000))
	h.sh("weir attach eth0 -f policy.yaml --confirm 1s")
	h.expectOutput("weir status eth0 --json", `"kind": "rollback_failed"`)
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, 1500))
	h.expectPoliced("eth0:default")
}

func TestSecondConfirmAtTheDeadlineCannotRestoreTheUnconfirmedPolicy(t *testing.T) {
	h := newHost(t)
	h.sh("weir attach eth0 --per src --rate 10pps; weir set eth0 unconfirmed --exempt --proto tcp --confirm 1h")
	watchdog := h.watchdog()
	// These are the steps of a second set --confirm, which has the lock when the first one's time runs out.
	err := h.Host.Do(func() error {
		a, err := loader.Open("eth0", loader.Ingress)
		if err != nil {
			return err
		}
		defer a.Close()
		return a.Update(func(running *policer.Policy) error {
			if err := watchdog.Signal(syscall.SIGTERM); err != nil {
				return err
			}
			for start := time.Now(); rollback.Warnings("eth0", loader.Ingress) == nil; time.Sleep(20 * time.Millisecond) {
				if time.Since(start) > time.Minute {
					return errors.New("the watchdog never said that it waits for the lock")
				}
			}
			_, err := rollback.Arm("eth0", loader.Ingress, running, time.Second, "-test.run=none")
			return err
		})
	})
	if err == nil || !strings.Contains(err.Error(), "still waits") {
		t.Fatalf("the second change: %v", err)
	}
	h.expectEnded(watchdog)
	h.sh("weir set eth0 second --exempt --proto udp --confirm 1s")
	h.expectPoliced("eth0:default")
}

func TestRollbackLeavesAReloadedFileInForce(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "eth0")
	h.sh("weir set eth0 oops --exempt --proto tcp --confirm 3s")
	// Stopped, the watchdog fires after the reload however slow the machine is.
	watchdog := h.watchdog()
	h.must(watchdog.Signal(syscall.SIGSTOP))
	h.save("policy.yaml", tenPackets("second"))
	d.expectLog("called off a rollback", 1)
	h.must(errors.Join(watchdog.Signal(syscall.SIGTERM), watchdog.Signal(syscall.SIGCONT)))
	h.expectEnded(watchdog)
	if rules := h.status()[0].Rules; len(rules) != 1 || rules[0].Name != "second" {
		t.Errorf("the running rules are %+v", rules)
	}
}

func TestRunNoticesARollbackToAPolicyThatIsNotTheFiles(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("clients"))
	d := h.start(runPolicy + "eth0")
	h.sh("weir set eth0 office --exempt --proto tcp; weir unset eth0 office --confirm 1s")
	h.expectMetric(warningSeries("ingress", "rolled_back"), 1)
	d.expectLog("kind=rolled_back", 1)
	h.expectOutput("weir status eth0", "warning: a change that was not confirmed was undone")

	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	h.expectMetric(warningSeries("ingress", "rolled_back"), 0)
	h.sh("weir set eth0 office --exempt --proto tcp --confirm 1s")
	d.expectLog("the file's policy runs again", 1)
	h.expectMetric(warningSeries("ingress", "rolled_back"), 0)
}
