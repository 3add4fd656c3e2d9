//go:build linux

package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"slices"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/release"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	// generatorBytes is the size of struct generator, which ends the frame.
	generatorBytes = 16
	xdpAborted     = 0
)

var anyAddress = net.HardwareAddr{2, 0, 0, 0, 0, 1}

// wrap returns a contender's send for an XDP program. It may be called from several threads.
func (r *race) wrap(program *ebpf.Program) (func(int, bool) (float64, error), error) {
	wrapper, err := r.loadPeer("wrapper")
	if err != nil {
		return nil, err
	}
	template, sourceOffset, err := r.frame(anyAddress)
	if err != nil {
		return nil, err
	}
	mask, steered := r.sourceMask, r.steered && r.cores > 1
	if steered {
		mask /= uint32(r.cores)
	}
	return func(packets int, inOrder bool) (float64, error) {
		frame := slices.Clone(template)
		if steered {
			frame[sourceOffset+1] = byte(coresOfThread()[0])
		}
		generator := frame[len(frame)-generatorBytes:]
		binary.NativeEndian.PutUint64(generator, rand.Uint64())
		binary.NativeEndian.PutUint32(generator[8:], mask)
		if inOrder {
			generator[12] = 1
		}
		verdict, cost, err := wrapper.program.Benchmark(frame, packets, nil)
		if err == nil && verdict == xdpAborted {
			err = fmt.Errorf("the wrapper did not reach %v", program)
		}
		return float64(cost), err
	}, wrapper.maps["wrapped"].Put(uint32(0), program)
}

func peerAtXDP(name, program string) entry {
	return entry{name, func(r *race) (contender, error) {
		p, err := r.loadPeer(program)
		if err != nil {
			return contender{}, err
		}
		send, err := r.wrap(p.program)
		return contender{send: send, passed: p.passed, passes: r.passes || tables[program] == ""}, err
	}}
}

func weirAtXDP(name string, rules func(workload) string) entry {
	return policyAtXDP(name, inYAML(rules))
}

func policyAtXDP(name string, makePolicy policyMaker) entry {
	return entry{name, func(r *race) (c contender, err error) {
		pair, err := r.newLink()
		if err != nil {
			return c, err
		}
		attachment, err := r.attachWeir(pair, atXDP, makePolicy)
		if err != nil {
			return c, err
		}
		return r.contendAtXDP(pair, attachment)
	}}
}

func (r *race) contendAtXDP(pair *testnet.Pair, attachment *loader.Attachment) (c contender, err error) {
	c.passes, c.passed = r.passes, func() (uint64, error) {
		stats, err := attachment.Stats()
		return stats.Passed.Packets, err
	}
	c.send, err = r.wrapAttached(pair)
	return c, err
}

// releasedAtXDP has the released command attach the plain policy.
var releasedAtXDP = entry{released, func(r *race) (c contender, err error) {
	command, err := release.Build()
	if err != nil {
		return c, err
	}
	pair, err := r.newLink()
	if err != nil {
		return c, err
	}
	attach := exec.Command(command, "attach", testnet.Device, "--hook", "xdp", "-f", "-")
	attach.Stdin = strings.NewReader(policyText(perSource(r.workload)))
	if _, err := outputOnHost(pair, attach); err != nil {
		return c, err
	}
	c.passes, c.passed = r.passes, func() (uint64, error) {
		output, err := outputOnHost(pair, exec.Command(command, "status", testnet.Device, "--json"))
		if err != nil {
			return 0, err
		}
		var attachments [1]policer.Stats
		err = json.Unmarshal(output, &attachments)
		return attachments[0].Passed.Packets, err
	}
	c.send, err = r.wrapAttached(pair)
	return c, err
}}

// wrapAttached wraps the very program that is attached to the host's interface.
func (r *race) wrapAttached(pair *testnet.Pair) (func(int, bool) (float64, error), error) {
	program, err := attachedAtXDP(pair)
	if err != nil {
		return nil, err
	}
	r.atEnd(func() { _ = program.Close() })
	return r.wrap(program)
}
