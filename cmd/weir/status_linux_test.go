package main

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// acceptAllFirst puts another tool's program ahead of all others: in tcx or, without that, at priority 1.
func acceptAllFirst(index int) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
	if err != nil {
		return err
	}
	defer program.Close()
	err = link.RawAttachProgram(link.RawAttachProgramOptions{Target: index,
		Attach: ebpf.AttachTCXIngress, Program: program, Anchor: link.Head()})
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	return netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 1, Protocol: unix.ETH_P_ALL},
		Fd:          program.FD(), DirectAction: true,
	})
}

func TestStatusWarnsOfAProgramAhead(t *testing.T) {
	host := testnet.New(t, testnet.Options{}).Host
	says := func(line, words string) bool {
		var out strings.Builder
		cmd := exec.CommandContext(t.Context(), "weir", strings.Fields(line)...)
		cmd.Stdout, cmd.Stderr = &out, &out
		if err := host.Run(cmd); err != nil {
			t.Fatalf("weir %s: %v: %s", line, err, &out)
		}
		return strings.Contains(out.String(), words)
	}
	if says("attach eth0 --block", "note:") || says("status", "warning") || says("status --json", "warning") {
		t.Error("weir warns though it is alone on the interface")
	}
	if err := host.Do(func() error { return acceptAllFirst(host.Link.Attrs().Index) }); err != nil {
		t.Fatal(err)
	}
	for line, words := range map[string]string{"status": "\nwarning: other TC filters run before", "status --json": `"kind": "filter_ahead"`} {
		if !says(line, words) {
			t.Errorf("weir %s does not say %q", line, words)
		}
	}
}
