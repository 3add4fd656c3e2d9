//go:build !guest

package main_test

import (
	"fmt"
	"net"
	"os"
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

func TestUnitGrantsJustTheCapabilitiesThatRunNeeds(t *testing.T) {
	h := newHost(t)
	testnet.RequirePrograms(t, "setpriv")
	unit, err := os.ReadFile("../../deploy/systemd/weir.service")
	h.must(err)
	granted := strings.Fields(string(regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)`).FindSubmatch(unit)[1]))
	set := strings.ToLower(strings.ReplaceAll(strings.Join(granted, ","), "CAP_", "+"))
	confined := "setpriv --no-new-privs --bounding-set -all," + set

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
	for _, capability := range granted {
		out, status := h.try(fmt.Sprintf("timeout 60 %s,-%s %s 'none*'", confined, strings.ToLower(capability[len("CAP_"):]), runPolicy))
		if status != 1 || !strings.Contains(out, capability) {
			t.Errorf("without %s: exit status %d\n%s", capability, status, out)
		}
	}
}
