package loader

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/text/shell"
	"github.com/weir/weir/policer"
)

// needs holds what a policy asks of its hook.
type needs struct{ mark, delay, vlan, names bool }

func needsOf(p *policer.Policy) needs {
	some := func(has func(policer.Rule) bool) bool { return slices.ContainsFunc(p.Rules, has) }
	return needs{
		mark: some(func(r policer.Rule) bool {
			return r.Action.Kind == policer.ActionMark || r.Conform.Kind == policer.ActionMark
		}),
		delay: some(func(r policer.Rule) bool { return r.Action.Kind == policer.ActionDelay }),
		vlan:  datapath.ReadsVLAN(p),
		names: some(func(r policer.Rule) bool { return r.Per&policer.PerInterface != 0 }),
	}
}

func checkLink(dev *device, h Hook) error {
	ethernet, err := dev.hasEthernet()
	if err == nil && !ethernet && h == XDP {
		return errors.New("XDP is for Ethernet, and this interface carries bare IP packets: use --hook tc")
	}
	return err
}

func checkXDPFree(dev *device, h Hook) error {
	if other := max(dev.nativeXDP, dev.genericXDP); h == XDP && other != 0 {
		return fmt.Errorf("another program (id %d) has the XDP hook, and weir leaves it there: use --hook tc", other)
	}
	return nil
}

func checkSameHook(has, wanted Hook) error {
	if wanted != Auto && wanted != has {
		return fmt.Errorf("attached at %v, and a change cannot move it to %v: detach first", has, wanted)
	}
	return nil
}

// markingKey returns the key by which a policy sets a firewall mark.
func markingKey(p *policer.Policy) string {
	if slices.ContainsFunc(p.Rules, func(r policer.Rule) bool { return r.Action.Kind == policer.ActionMark }) {
		return "action"
	}
	return "conform"
}

// checkFit refuses a plan that the interface could not enforce at the hook, and returns warnings.
// What the previous policy asked for is not refused: the interface has changed under that, which
// Warnings reports, and other changes must go on. wayToTC tells the operator how to get from XDP to TC.
func checkFit(dev *device, d Direction, plan *Plan, wayToTC string) (warnings []string, err error) {
	if dev.team != nil {
		return dev.team.checkFit(plan, wayToTC)
	}
	p, h, accepted := plan.Policy, plan.Hook, plan.Previous
	if accepted == nil || accepted.Monitor && !p.Monitor {
		accepted = new(policer.Policy)
	}
	n, had := needsOf(p), needsOf(accepted)
	switch {
	case n.delay && d == Ingress:
		return nil, errors.New("action delay works only on egress, where packets can wait in a qdisc: use --egress, or another action")
	case h == XDP && n.mark:
		return nil, fmt.Errorf("%s mark needs the TC hook, not XDP: %s", markingKey(p), wayToTC)
	case h == XDP && n.names && dev.Type() == "bond":
		return nil, fmt.Errorf("on a bond XDP sees the interfaces under it, so per interface needs the TC hook: %s", wayToTC)
	case h == XDP && n.vlan && !had.vlan && stripsVLAN(dev):
		return nil, errors.New(strippedText(dev, wayToTC))
	}
	if err := checkMTU(p, accepted, dev.Attrs().MTU); err != nil || !n.delay {
		return nil, err
	}
	qdiscs, err := qdiscsOf(dev)
	if err != nil {
		return nil, err
	}
	warning, err := checkFQ(dev, qdiscs, backlogOf(p, dev.Attrs().MTU))
	if err != nil && had.delay {
		return []string{err.Error()}, nil
	}
	if warning != "" {
		warnings = []string{warning}
	}
	return warnings, err
}

// checkMTU refuses a rule that does not fit the MTU, unless its namesake in accepted fitted no better.
func checkMTU(p, accepted *policer.Policy, mtu int) error {
	for i, rule := range p.Rules {
		fits := compile.LargestMTU(rule)
		old := slices.IndexFunc(accepted.Rules, func(r policer.Rule) bool { return r.Name == rule.Name })
		if fits < mtu && (old < 0 || fits < compile.LargestMTU(accepted.Rules[old])) {
			return compile.CheckMTU(&policer.Policy{Rules: p.Rules[i : i+1]}, mtu)
		}
	}
	return nil
}

func strippedText(dev *device, wayToTC string) string {
	return fmt.Sprintf("the interface strips VLAN tags before XDP sees them: %s, or run: ethtool -K %s rxvlan off",
		wayToTC, shell.Word(dev.name))
}

const reattachAtTC = "detach first and attach with --hook tc"

// stripsVLAN reports whether receive VLAN offload is on. If that cannot be read, it may be.
func stripsVLAN(dev *device) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	const flagRxVLAN = 1 << 8 // ETH_FLAG_RXVLAN
	value := &struct{ command, flags uint32 }{command: unix.ETHTOOL_GFLAGS}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(value)}
	copy(request.name[:], dev.name)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	runtime.KeepAlive(value)
	return errno != 0 || value.flags&flagRxVLAN != 0
}
