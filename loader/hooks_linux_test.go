package loader

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/bpferr"
	"github.com/weir/weir/policer"
)

func (r *rig) noted(a *Attachment, words string) {
	r.Helper()
	if notes := strings.Join(a.Notes(), "\n"); !strings.Contains(notes, words) || words == "" && notes != "" {
		r.Errorf("got the notes %q, want %q", notes, words)
	}
}

func (r *rig) hookOf(a *Attachment) Hook {
	r.Helper()
	info, err := a.Info()
	r.check(err)
	return info.Hook
}

func TestAutoTakesTCAndMentionsXDPWhereItWouldServe(t *testing.T) {
	for _, c := range []struct {
		place      place
		rule, note string
	}{
		{place{name: "nic", alias: aliasNIC}, tenEach, "the ixgbe driver also has XDP"},
		{place{name: "asked", alias: aliasNIC, hook: TC}, tenEach, ""},
		{place{name: "veth"}, tenEach, ""},
		{place{name: "tun", tun: true}, tenEach, ""},
		{place{name: "egress", alias: aliasNIC, direction: Egress}, tenEach, ""},
		{place{name: "mark", alias: aliasNIC}, tenEach + ", action: mark=1", ""},
		{place{name: "vlan", alias: aliasNIC}, "name: v, per: vlan, rate: 10pps", ""},
	} {
		t.Run(c.place.name, func(t *testing.T) {
			r := newRig(t, c.place, testnet.Options{})
			a := r.attach(c.rule)
			equal(r, "hook", r.hookOf(a), TC)
			r.noted(a, c.note)
		})
	}
}

func TestXDPSaysWhatTheDriverDoesToTheLink(t *testing.T) {
	for driver, want := range map[string]struct{ first, change string }{
		"":       {},
		"ixgbe":  {first: "ixgbe driver, attaching or detaching at XDP resets"},
		"igc":    {"so does every change", "igc driver, every change of the policy at XDP resets"},
		"exotic": {first: "does not know this interface's driver"},
	} {
		t.Run(driver, func(t *testing.T) {
			r := newRig(t, place{hook: XDP, alias: driver}, testnet.Options{})
			var planned Plan
			a, err := r.tryAttach(testnet.Device, policyOf(tenEach), Options{Hook: XDP, Approve: func(p Plan) error {
				planned = p
				return nil
			}})
			r.check(err)
			r.noted(a, want.first)
			equal(r, "notes before attaching", fmt.Sprint(planned.Notes), fmt.Sprint(a.Notes()))
			r.check(a.Update(setKey("burst", "20")))
			r.noted(a, want.change)
			r.check(a.Update(setKey("burst", "20")))
			r.noted(a, "")
		})
	}
}

func TestOnABridgeAttachSaysWhatItWillNotSee(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.check(r.Host.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}))
		r.check(r.Host.Netlink.LinkSetMaster(r.Host.Link, r.link("br0")))
		a, err := r.tryAttach("br0", policyOf(tenEach), Options{})
		r.check(err)
		r.noted(a, "attach to the members")
		r.noted(r.attach(tenEach), "")
	})
}

func TestARefusalOfXDPGivesTheKernelsReason(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		// A jumbo MTU is no obstacle to a program that takes fragments, but too few queues are.
		r.check(r.Host.Netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "narrow", NumRxQueues: 1, NumTxQueues: 1},
			PeerName:  "wide", PeerNumTxQueues: 4, PeerNumRxQueues: 4,
		}))
		for dev, reason := range map[string]string{"narrow": "rx queues", "lo": "does not support XDP"} {
			_, err := r.tryAttach(dev, policyOf(tenEach), Options{Hook: XDP})
			r.refused(err, reason, "--hook tc")
		}
		equal(r, "attachments", len(r.list()), 0)
	})
}

func TestWhatCannotBeEnforcedIsRefusedAndNothingIsAttached(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.check(testnet.AddVeth(r.Host.Namespace, "a;b", r.Host.Namespace, "jumbo"))
		r.check(r.Host.Netlink.LinkSetMTU(r.link("jumbo"), 9000))
		for _, c := range []struct {
			dev, rule string
			o         Options
			says      string
		}{
			{"eth9", tenEach, Options{}, `no interface is named "eth9"`},
			{strings.Repeat("x", 300), tenEach, Options{}, "no interface is named"},
			{"", tenEach, Options{}, "no interface is named"},
			{"eth0", tenEach, Options{Hook: XDP, Direction: Egress}, "XDP sees only ingress"},
			{"eth0", tenEach, Options{Hook: 9}, "no such hook"},
			{"eth0", tenEach, Options{Direction: 9}, "no such direction"},
			{"eth0", tenEach + ", action: mark=1", Options{Hook: XDP}, "use --hook tc"},
			{"eth0", tenEach + ", action: delay", Options{}, "--egress"},
			{"eth0", tenEach + ", action: delay", Options{Direction: Egress}, "tc qdisc replace dev eth0 root fq"},
			{"a;b", tenEach + ", action: delay", Options{Direction: Egress}, "dev 'a;b' root fq"},
			{"jumbo", "name: small, per: src, rate: 1mbit, burst: 2kB", Options{}, "9"},
		} {
			_, err := r.tryAttach(c.dev, policyOf(c.rule), c.o)
			r.refused(err, c.says)
		}
		_, err := r.tryAttach("eth0", &policer.Policy{Rules: []policer.Rule{{Name: "empty"}}}, Options{})
		r.is(err, policer.ErrInvalid)
		equal(r, "attachments", len(r.list()), 0)
	})
}

func TestALinkTypeThatTheHookCannotReadIsRefused(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		tun, err := r.Host.AddTun("odd")
		r.check(err)
		defer tun.Close()
		_, err = r.tryAttach("odd", policyOf(tenEach), Options{Hook: XDP})
		r.refused(err, "bare IP", "--hook tc")
		r.check(unix.IoctlSetInt(int(tun.Fd()), unix.TUNSETLINK, unix.ARPHRD_INFINIBAND))
		_, err = r.tryAttach("odd", policyOf(tenEach), Options{})
		r.refused(err, "odd", "infiniband")
	})
}

func TestAChangeThatNeedsAnotherHookSaysToDetach(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		before := r.programID(a)
		r.hook = TC
		r.refused(r.attachError(tenEach), "detach first")
		r.hook = Auto
		r.refused(r.attachError(tenEach+", action: mark=1"), "detach first")
		r.refused(a.Update(func(p *policer.Policy) error { return p.Rules[0].Set("vlan", "7") }), "detach first")
		equal(r, "program", r.programID(a), before)
		equal(r, "hook after a change under auto", r.hookOf(r.attach(plenty)), XDP)
	})
}

func TestAMissingCapabilityIsNamed(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		for capability, name := range map[int]string{unix.CAP_SYS_ADMIN: "missing CAP_SYS_ADMIN:", unix.CAP_NET_ADMIN: "missing CAP_NET_ADMIN:"} {
			var errs [4]error
			r.check(r.Host.Do(func() error {
				return withoutCapability(capability, func() {
					_, errs[0] = Attach(testnet.Device, policyOf(tenEach), Options{})
					_, errs[1] = Open(testnet.Device, Ingress)
					_, errs[2] = List()
					_, errs[3] = NewEngine(policyOf(tenEach), XDP)
				})
			}))
			for _, err := range errs {
				r.refused(err, name, "weir replay")
				r.is(err, os.ErrPermission)
			}
		}
	})
}

func withoutCapability(capability int, f func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var full [2]unix.CapUserData
	if err := unix.Capget(&header, &full[0]); err != nil {
		return err
	}
	less := full
	less[0].Effective &^= 1 << capability
	if err := unix.Capset(&header, &less[0]); err != nil {
		return err
	}
	f()
	return unix.Capset(&header, &full[0])
}

func TestKernelErrorsBlameNeitherMemlockNorAnInstruction(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		_, rejected := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Return()}})
		for cause, want := range map[error]string{
			rejected: "6.1 or later",
			fmt.Errorf("%w (MEMLOCK may be too low)", unix.EPERM): "security module",
			&ebpf.VerifierError{Cause: unix.EACCES}:               "security module",
			fmt.Errorf("map create: %w", unix.ENOMEM):             "lower max-flows",
		} {
			err := bpferr.Wrap("load the policy", cause)
			r.refused(err, want)
			if text := err.Error(); strings.Contains(text, "MEMLOCK") || strings.Contains(text, "R0") || !errors.Is(err, cause) {
				r.Errorf("got %q for %q", text, cause)
			}
		}
	})
}
