//go:build linux

package main

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
)

// A commandHost runs the weir command as an operator would, in a namespace of its own.
type commandHost struct {
	*testnet.Pair
	builtCommand
}

func (r *race) newCommandHost() (*commandHost, error) {
	command, err := buildCommand()
	if err != nil {
		return nil, err
	}
	r.atEnd(command.remove)
	pair, err := r.newLink()
	return &commandHost{pair, command}, err
}

func (h *commandHost) weir(line, wanted string) (cost commandCost, output string, err error) {
	return h.run(h.Host.Run, line, wanted)
}

// attach starts from a bare interface.
func (h *commandHost) attach(flags, wanted string) (commandCost, error) {
	if _, _, err := h.weir("detach eth0", "detach"); err != nil {
		return commandCost{}, err
	}
	cost, _, err := h.weir("attach eth0 "+flags, wanted)
	return cost, err
}

// kernelBytes returns what the kernel accounts for all maps of the program at XDP.
func (h *commandHost) kernelBytes() (total uint64, err error) {
	program, err := attachedAtXDP(h.Pair)
	if err != nil {
		return 0, err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		n, err := mapBytes(id)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func mapBytes(id ebpf.MapID) (uint64, error) {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return 0, err
	}
	defer m.Close()
	info, err := m.Info()
	if err != nil {
		return 0, err
	}
	if n, known := info.Memlock(); known {
		return n, nil
	}
	return 0, fmt.Errorf("the kernel gives no size for map %s", info.Name)
}
