//go:build !guest

package main_test

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestRunTellsSystemd(t *testing.T) {
	h := newHost(t)
	path := filepath.Join(h.dir, "n")
	socket, err := net.ListenPacket("unixgram", path)
	h.must(err)
	defer socket.Close()
	h.must(socket.SetDeadline(time.Now().Add(time.Minute)))
	h.env = []string{"NOTIFY_SOCKET=" + path}

	d := h.start("weir run eth0 --per src --rate 10pps")
	h.must(d.cmd.Process.Signal(syscall.SIGHUP))
	d.expectLog("msg=reloaded", 1)
	d.stop(syscall.SIGTERM)
	for _, want := range []string{"READY=1", "RELOADING=1\nMONOTONIC_USEC=", "READY=1", "STOPPING=1"} {
		message := make([]byte, 100)
		n, _, err := socket.ReadFrom(message)
		if !strings.HasPrefix(string(message), want) {
			t.Fatalf("got %q (%v), want %q", message[:n], err, want)
		}
	}
}

func unitCapabilities(h *host) []string {
	unit, err := os.ReadFile("../../deploy/systemd/weir.service")
	h.must(err)
	return strings.Fields(string(regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindSubmatch(unit)[1]))
}

// unitConfinement returns the start of a command that has only the unit's capabilities.
func unitConfinement(h *host) string {
	testnet.RequirePrograms(h.t, "setpriv")
	set := strings.ToLower(strings.ReplaceAll(strings.Join(unitCapabilities(h), ","), "CAP_", "+"))
	return "setpriv --no-new-privs --bounding-set -all," + set
}

// With WEIR_TEST_PANIC, SIGUSR1 makes the test binary that stands in for weir panic.
func init() { //nolint:gochecknoinits // It has to run in the child process, before main.
	if os.Getenv("WEIR_TEST_PANIC") == "" {
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() { panic(<-signals) }()
}

// The unit does not restart after an exit status of 2.
func TestRunThatPanicsEndsInASignal(t *testing.T) {
	h := newHost(t)
	d := h.start("sh -c 'ulimit -c 0; WEIR_TEST_PANIC=yes exec weir run eth0 --block'")
	h.must(d.cmd.Process.Signal(syscall.SIGUSR1))
	_ = d.cmd.Wait()
	d.expectLog("panic:", 1)
	if d.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGABRT {
		t.Errorf("it ended with %v", d.cmd.ProcessState)
	}
}

func TestUnitGrantsJustTheCapabilitiesThatRunNeeds(t *testing.T) {
	h := newHost(t)
	confined := unitConfinement(h)
	for _, hook := range []string{"xdp", "tc"} {
		h.save("policy.yaml", tenPackets("first"))
		d := h.start(confined + " " + runPolicy + "eth0 --hook " + hook)
		h.save("policy.yaml", tenPackets("second"))
		h.expectPoliced("eth0:second")
		h.expectDelivered("192.0.2.1", 10)
		h.expectMetric(`weir_rule_flows{direction="ingress",interface="eth0",rule="second"}`, 1)
		d.stop(syscall.SIGTERM)
		h.expectPoliced()
	}
	for _, capability := range unitCapabilities(h) {
		if capability == "CAP_LEASE" {
			continue // TestRunWaitsForTheWriterOfAnExport needs it.
		}
		out, status := h.try(fmt.Sprintf("timeout 60 %s,-%s %s 'none*'", confined, strings.ToLower(capability[len("CAP_"):]), runPolicy))
		if status != 1 || !strings.Contains(out, capability) {
			t.Errorf("without %s: exit status %d\n%s", capability, status, out)
		}
	}
}
