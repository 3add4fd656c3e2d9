//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
)

// A hook is a place for policers on a packet's way in. A sink there counts and drops what is left.
type hook struct {
	name    string
	addSink func(*race, *testnet.Pair) (passed func() (uint64, error), err error)
}

// An installer puts a policer ahead of a hook's sink.
type installer func(*race, *testnet.Pair) error

// with enters a policer at the hook or, given nil, the sink alone.
func (h hook) with(name string, install installer) entry {
	return entry{name, func(r *race) (c contender, err error) {
		pair, err := r.newLink()
		if err != nil {
			return c, err
		}
		sender, err := r.newFrameSender(pair.Peer.Namespace, testnet.Device, pair.Host.Link.Attrs().HardwareAddr)
		if err != nil {
			return c, err
		}
		c.send, c.passes = sender.send, r.passes || install == nil
		if c.passed, err = h.addSink(r, pair); err != nil || install == nil {
			return c, err
		}
		return c, install(r, pair)
	}}
}

var tcHook = hook{"drop at TC", func(r *race, pair *testnet.Pair) (func() (uint64, error), error) {
	sink, err := r.attachPeer(pair, "tc_sink")
	return sink.passed, err
}}

func (r *race) attachPeer(pair *testnet.Pair, program string) (*peer, error) {
	p, err := r.loadPeer(program)
	if err != nil {
		return nil, err
	}
	return p, r.attachAtTC(pair, pair.Host.Link, ebpf.AttachTCXIngress, p)
}

func (r *race) attachAtTC(pair *testnet.Pair, device netlink.Link, side ebpf.AttachType, p *peer) error {
	return pair.Host.Do(func() error {
		attached, err := link.AttachTCX(link.TCXOptions{Interface: device.Attrs().Index, Program: p.program, Attach: side, Anchor: link.Head()})
		if err == nil {
			r.atEnd(func() { _ = attached.Close() })
		}
		return err
	})
}

func installPeer(program string) installer {
	return func(r *race, pair *testnet.Pair) error {
		_, err := r.attachPeer(pair, program)
		return err
	}
}

func installWeir(makePolicy policyMaker) installer {
	return func(r *race, pair *testnet.Pair) error {
		_, err := r.attachWeir(pair, atTC, makePolicy)
		return err
	}
}

// addIngressChain makes a chain at netdev ingress, the earliest hook that nftables has.
const addIngressChain = "nft add table netdev t; add chain netdev t c { type filter hook ingress device " + testnet.Device + " priority 0; }"

var nftHook = hook{"drop in nftables", func(_ *race, pair *testnet.Pair) (func() (uint64, error), error) {
	_, err := runOnHost(pair, addIngressChain+"; add counter netdev t sunk; add rule netdev t c counter name sunk drop")
	// Any list command would read the whole set, which takes minutes.
	sinceReset := counterIn(pair, "nft reset counter netdev t sunk", `packets (\d+)`)
	var total uint64
	return func() (uint64, error) {
		packets, err := sinceReset()
		total += packets
		return total, err
	}, err
}}

// iptablesHook is the raw table's PREROUTING, the earliest that iptables has.
var iptablesHook = hook{"drop in iptables", func(_ *race, pair *testnet.Pair) (func() (uint64, error), error) {
	_, err := runOnHost(pair, "iptables -t raw -A PREROUTING -m comment --comment sink -j DROP")
	return counterIn(pair, "iptables -t raw -v -S PREROUTING", `sink -c (\d+)`), err
}}

func installHashlimit(r *race, pair *testnet.Pair) error {
	const dayMillis, mostBuckets = 86_400_000, 1 << 20
	_, err := runOnHost(pair, fmt.Sprintf(`iptables -t raw -I PREROUTING -m hashlimit --hashlimit-name sources --hashlimit-mode srcip
		--hashlimit-above %s --hashlimit-burst %d --hashlimit-htable-size %d --hashlimit-htable-max %d
		--hashlimit-htable-expire %[5]d --hashlimit-htable-gcinterval %[5]d -j DROP`,
		r.rate(), r.burst, min(2*r.tableFlows, mostBuckets), 2*r.tableFlows, dayMillis))
	return err
}

// runOnHost runs a command, split at spaces, in the policer's namespace.
func runOnHost(pair *testnet.Pair, command string) ([]byte, error) {
	words := strings.Fields(command)
	return outputOnHost(pair, exec.Command(words[0], words[1:]...))
}

func outputOnHost(pair *testnet.Pair, cmd *exec.Cmd) ([]byte, error) {
	var output, complaints bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &complaints
	if err := pair.Host.Run(cmd); err != nil {
		return nil, fmt.Errorf("%s: %w: %.1000s", cmd.Args[0], err, &complaints)
	}
	return output.Bytes(), nil
}

func counterIn(pair *testnet.Pair, command, pattern string) func() (uint64, error) {
	return func() (uint64, error) {
		output, err := runOnHost(pair, command)
		if err != nil {
			return 0, err
		}
		found := regexp.MustCompile(pattern).FindSubmatch(output)
		if found == nil {
			return 0, fmt.Errorf("%s shows no counter: %s", command, output)
		}
		return strconv.ParseUint(string(found[1]), 10, 64)
	}
}
