//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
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
	template, _, err := r.frame(anyAddress)
	if err != nil {
		return nil, err
	}
	mask := r.sourceMask
	return func(packets int, inOrder bool) (float64, error) {
		frame := slices.Clone(template)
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

// weirAtXDP runs the very program that is attached to an interface.
func weirAtXDP(name string, rules func(workload) string) entry {
	return entry{name, func(r *race) (c contender, err error) {
		pair, err := r.newLink()
		if err != nil {
			return c, err
		}
		attachment, err := r.attachWeir(pair, loader.XDP, rules(r.workload))
		if err != nil {
			return c, err
		}
		link, err := pair.Host.Netlink.LinkByName(testnet.Device)
		if err != nil {
			return c, err
		}
		program, err := ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
		if err != nil {
			return c, err
		}
		r.atEnd(func() { _ = program.Close() })
		c.passes, c.passed = r.passes, func() (uint64, error) {
			stats, err := attachment.Stats()
			return stats.Passed.Packets, err
		}
		c.send, err = r.wrap(program)
		return c, err
	}}
}
