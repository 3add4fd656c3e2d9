//go:build !guest

package main_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/rundir"
)

// key returns the number by which the run folder knows eth0.
func (h *host) key() (key int64) {
	h.must(h.Host.Do(func() (err error) { key, err = rundir.Key(h.Host.Link.Attrs().Index); return err }))
	return key
}

// stopSetUnderLock returns a weir set that is stopped while it holds eth0's lock, and its description.
func (h *host) stopSetUnderLock(rule string) (set *exec.Cmd, holder string) {
	h.t.Helper()
	nameplate := rundir.System.Path(fmt.Sprintf("writer-%x", h.key()))
	for burst := 11; burst < 100; burst++ {
		line := fmt.Sprintf("weir set eth0 %s --burst %d", rule, burst)
		set = h.command("exec " + line)
		h.must(h.Host.Start(set))
		holder = fmt.Sprintf("pid %d (%q)", set.Process.Pid, line)
		holds := func() bool { text, _ := os.ReadFile(nameplate); return string(text) == holder }
		inState := func(state string) bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", set.Process.Pid))
			return strings.Contains(string(stat), ") "+state+" ")
		}
		for !holds() && !inState("Z") {
			time.Sleep(time.Millisecond)
		}
		h.must(set.Process.Signal(syscall.SIGSTOP))
		h.eventually("set to stop or end", func() bool { return inState("T") || inState("Z") })
		if holds() {
			h.t.Cleanup(func() { _ = set.Wait() }) // The test's context has killed it.
			return set, holder
		}
		_ = set.Process.Kill()
		_ = set.Wait()
	}
	h.t.Fatal("never caught set with the lock")
	return nil, ""
}

func (h *host) expectOutput(line, want string) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("%s to print %q", line, want), func() bool { out, _ := h.try(line); return strings.Contains(out, want) })
}

func TestCommandsNameAStoppedSetAndGiveUp(t *testing.T) {
	h := newHost(t)
	h.sh("weir attach eth0 --per src --rate 10pps")
	_, holder := h.stopSetUnderLock("default")
	waiting := "waiting for the interface, which is locked by " + holder

	patient := h.launch("weir set eth0 other --block")
	for line, signal := range map[string]syscall.Signal{"weir attach eth0 --block": syscall.SIGINT, "weir detach eth0": syscall.SIGTERM} {
		d := h.launch(line)
		d.expectLog(waiting, 1)
		h.must(d.cmd.Process.Signal(signal))
		if err := d.cmd.Wait(); err == nil || strings.Contains(d.log(), "gave up") {
			t.Errorf("%s, after %v: %v", line, signal, err)
		}
	}
	_ = patient.cmd.Wait()
	if log := patient.log(); patient.cmd.ProcessState.ExitCode() != 1 ||
		!strings.Contains(log, "gave up") || strings.Count(log, holder) != 2 {
		t.Errorf("the set that was left to wait: %v", patient.cmd.ProcessState)
	}
	h.expectPoliced("eth0:default")
}

func TestRunWorksAroundAStoppedSet(t *testing.T) {
	h := newHost(t)
	socket, err := net.ListenPacket("unixgram", filepath.Join(h.dir, "n"))
	h.must(err)
	defer socket.Close()
	heartbeats := make(chan struct{})
	go func() {
		for message := make([]byte, 100); ; {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				return
			}
			if string(message[:n]) == "WATCHDOG=1" {
				select {
				case heartbeats <- struct{}{}:
				default:
				}
			}
		}
	}()
	h.env = []string{"NOTIFY_SOCKET=" + socket.LocalAddr().String(), "WATCHDOG_USEC=300000"}
	h.addLink("eth1")
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "'eth*'")

	set, holder := h.stopSetUnderLock("first")
	h.save("policy.yaml", tenPackets("second"))
	h.addLink("eth2")
	h.expectPoliced("eth0:first", "eth1:second", "eth2:second")
	d.expectLog(fmt.Sprintf("interface=eth0 holder=%q", holder), 1)
	h.expectMetric("weir_last_reload_successful", 0)
	select {
	case <-heartbeats:
	case <-time.After(time.Minute):
		t.Error("systemd's watchdog hears nothing")
	}
	h.must(set.Process.Signal(syscall.SIGCONT))
	h.expectPoliced("eth0:second", "eth1:second", "eth2:second")
	h.expectMetric("weir_last_reload_successful", 1)

	_, holder = h.stopSetUnderLock("second")
	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	h.must(d.cmd.Process.Signal(syscall.SIGTERM))
	_ = d.cmd.Wait()
	if d.cmd.ProcessState.ExitCode() != 1 || !strings.Contains(d.log(), "it stays attached, because it is locked by "+holder) {
		t.Errorf("after SIGTERM: %v", d.cmd.ProcessState)
	}
	h.expectPoliced("eth0:second")
}

func TestRunWorksAroundAFIFO(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("first"))
	d := h.start(runPolicy + "'eth*'")
	h.sh("mkfifo pipe sources; mv pipe policy.yaml")
	d.expectLog("is a pipe", 1)

	namesFIFO := tenPackets("second") + "    match: {src: '@sources'}\n"
	h.save("policy.yaml", namesFIFO)
	h.addLink("eth1")
	h.expectPoliced("eth0:first", "eth1:first")
	d.expectLog("still reading the policy", 1)
	h.expectMetric(`weir_attached{direction="ingress",interface="eth1"}`, 1)
	h.save("policy.yaml", tenPackets("third"))
	h.expectPoliced("eth0:third", "eth1:third")
	d.stop(syscall.SIGTERM)

	h.save("policy.yaml", namesFIFO)
	d = h.launch(runPolicy + "eth0")
	d.expectLog("to write to the pipe", 1)
	d.stop(syscall.SIGINT)
	h.expectPoliced()
}

func TestRunFolderThatOthersCanWriteToIsRefused(t *testing.T) {
	testnet.RequirePrograms(t, "unshare", "mount")
	h := newHost(t)
	h.save("victim", "untouched")
	for setUp, want := range map[string]string{
		"mkdir -m 777 /run/weir": "/run/weir is writable by others",
		"mkdir -m 755 /run/weir": "/run/weir/lock is a symlink",
	} {
		for _, command := range []string{"attach eth0 --block --confirm 1h", "run eth0 --block"} {
			// The mount namespace is private, so the machine's own /run is not touched.
			out, status := h.try("unshare --mount --propagation private sh -ec 'mount -t tmpfs run /run; " + setUp +
				"; ln -s $PWD/victim /run/weir/lock; timeout 60 weir " + command + "'")
			if status != 1 || !strings.Contains(out, want) {
				t.Errorf("%s; weir %s: exit status %d\n%s", setUp, command, status, out)
			}
		}
	}
	if got := h.sh("cat victim"); got != "untouched" {
		t.Errorf("the link's target now holds %q", got)
	}
	h.expectPoliced()
}
