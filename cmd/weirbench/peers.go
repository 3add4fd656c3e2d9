//go:build linux

package main

import (
	"bytes"
	_ "embed"
	"errors"
	"maps"
	"math/bits"

	"github.com/cilium/ebpf"
)

//go:embed peers_bpfel.o
var peersObject []byte

// A peer is one loaded program of bpf/peers.c, with maps of its own.
type peer struct {
	program *ebpf.Program
	maps    map[string]*ebpf.Map
}

// tables names the map that each policer keeps its flows in.
var tables = map[string]string{
	"xdp_one_line": "lines", "tc_one_line": "lines", "xdp_prefetched": "lines",
	"xdp_textbook": "buckets", "tc_textbook": "buckets",
	"xdp_lru": "recent_buckets",
}

// A constant sets one of peers.c that does not follow from the workload.
type constant struct {
	name  string
	value int
}

func (r *race) loadPeer(name string, constants ...constant) (*peer, error) {
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(peersObject))
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(spec.Programs, func(other string, _ *ebpf.ProgramSpec) bool { return other != name })
	if table := spec.Maps[tables[name]]; table != nil {
		table.MaxEntries = uint32(r.tableFlows)
		if table.Type == ebpf.Hash {
			// Room to spare keeps its chains short.
			table.MaxEntries *= 2
		}
	}
	frame, sourceOffset, err := r.frame(anyAddress)
	if err != nil {
		return nil, err
	}
	var skewOctaves uint32
	if r.skewed {
		skewOctaves = uint32(bits.Len32(r.sourceMask))
	}
	err = errors.Join(
		spec.Variables["skew_octaves"].Set(skewOctaves),
		spec.Variables["packet_ns"].Set(uint64(r.packetTime())),
		spec.Variables["burst_ns"].Set(uint64(r.packetTime())*uint64(r.burst)),
		spec.Variables["line_mask"].Set(uint32(r.tableFlows-1)),
		spec.Variables["source_offset"].Set(uint32(sourceOffset)),
		spec.Variables["generator_offset"].Set(uint32(len(frame)-generatorBytes)),
	)
	for _, c := range constants {
		err = errors.Join(err, spec.Variables[c.name].Set(uint32(c.value)))
	}
	if err != nil {
		return nil, err
	}
	collection, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, err
	}
	r.atEnd(collection.Close)
	return &peer{collection.Programs[name], collection.Maps}, nil
}

func (p *peer) passed() (sum uint64, err error) {
	var perCPU []uint64
	err = p.maps["verdicts"].Lookup(uint32(1), &perCPU)
	for _, packets := range perCPU {
		sum += packets
	}
	return sum, err
}
