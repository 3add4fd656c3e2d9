//go:build linux

package main

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestEveryPacketMeetsEveryRuleWithARate(t *testing.T) {
	const packets = 512
	wanted := map[string][]uint64{"edge": {0, 0, packets, packets, packets}, "subscribers": {packets, packets}}
	for _, p := range realPolicies {
		r, pair := &race{workload: fromSources(packets, conformingAtXDP)}, testnet.New(t, testnet.Options{})
		t.Cleanup(r.close)
		attachment, err := r.attachWeir(pair, atXDP, p.inWeir)
		if err != nil {
			t.Fatal(err)
		}
		send, err := r.wrapAttached(pair)
		if err == nil {
			_, err = send(packets, true)
		}
		stats, statsErr := attachment.Stats()
		if err := cmp.Or(err, statsErr); err != nil {
			t.Fatal(err)
		}
		var matched []uint64
		for _, rule := range stats.Rules {
			matched = append(matched, rule.Matched.Packets)
		}
		if !slices.Equal(matched, wanted[p.name]) {
			t.Errorf("the rules of %s matched %v packets, want %v", p.name, matched, wanted[p.name])
		}
	}
}

func TestSkewedSourcesFollowZipfsLaw(t *testing.T) {
	testnet.RequireRoot(t)
	const draws, octaves = 20_000, 16
	r := &race{workload: fromSources(1<<octaves, overRate)}
	r.skewed = true
	t.Cleanup(r.close)
	wrapper, err := r.loadPeer("wrapper")
	frame, sourceOffset, frameErr := r.frame(anyAddress)
	if err := cmp.Or(err, frameErr); err != nil {
		t.Fatal(err)
	}
	binary.NativeEndian.PutUint32(frame[len(frame)-generatorBytes+8:], r.sourceMask)
	sent := map[uint32]int{}
	for range draws {
		if _, err := wrapper.program.Run(&ebpf.RunOptions{Data: frame, DataOut: frame}); err != nil {
			t.Fatal(err)
		}
		sent[binary.BigEndian.Uint32(frame[sourceOffset:])]++
	}
	counts := slices.Sorted(maps.Values(sent))
	slices.Reverse(counts)
	// With exponent 1, each doubling of the ranks adds the same share of the packets.
	for _, busiest := range []int{1, 2, 15, 255} {
		sum := 0
		for _, count := range counts[:busiest] {
			sum += count
		}
		if share, want := float64(sum)/draws, math.Log2(float64(busiest+1))/octaves; math.Abs(share/want-1) > 0.06 {
			t.Errorf("the %d busiest sources sent %.3f of the packets, want %.3f", busiest, share, want)
		}
	}
}
