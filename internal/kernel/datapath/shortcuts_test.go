//go:build linux

package datapath

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/bpfmap"
	"github.com/weir/weir/policer"
)

// frameFrom has an IP header that states one size, in a frame that may be longer.
func frameFrom(source [4]byte, statedBytes, frameBytes int) []byte {
	frame := slices.Concat(make([]byte, 12), []byte{8, 0, 0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0}, source[:], make([]byte, frameBytes-30))
	binary.BigEndian.PutUint16(frame[16:], uint16(statedBytes))
	return frame
}

// No verdict shows whether Go and C agree on where a hint lies. Only the byte that a fetch clears does.
func TestMostFlowsHaveTheirAccountFetchedAndStrangersNone(t *testing.T) {
	testnet.RequireRoot(t)
	const flows = 8000
	random, policy := rand.New(rand.NewPCG(1, 2)), policyOf(t, "per: src, rate: 1000pps")
	sources := make([][4]byte, 2*flows)
	for i := range sources {
		binary.BigEndian.PutUint32(sources[i][:], random.Uint32())
	}
	for _, source := range sources[:flows] {
		flow := policer.Flow{Fields: policer.PerSrc, Src: netip.PrefixFrom(netip.AddrFrom4(source), 32)}
		policy.Rules[0].Overrides = append(policy.Rules[0].Overrides,
			policer.Override{Flows: []policer.Flow{flow}, Rate: policy.Rules[0].Rate})
	}
	d, err := Load(policy, Target{XDP: true}, Foreign(nil))
	noError(t, err)
	defer d.Close()
	memory, err := d.memory(d.index.Tables[0][accounts])
	noError(t, err)
	entries := bpfmap.ValuesIn[table.Entry](memory)[:flows]

	fetchedBy := func(sources [][4]byte) (fetched int) {
		for i := range entries {
			entries[i].Credit = 1
		}
		for _, source := range sources {
			_, err := d.Program().Run(&ebpf.RunOptions{Data: frameFrom(source, 46, 60)})
			noError(t, err)
		}
		for i := range entries {
			fetched += 1 - int(entries[i].Credit)
		}
		return fetched
	}
	if named, strangers := fetchedBy(sources[:flows]), fetchedBy(sources[flows:]); named < flows*88/100 || strangers > flows*2/100 {
		t.Errorf("of %d accounts, their flows fetched %d, and as many strangers %d", flows, named, strangers)
	}
}

// Without way prediction, only about four entries in five would be fetched: those that are some flow's home.
func TestMostFlowsHaveTheirEntryFetchedOnceTheyWereFound(t *testing.T) {
	testnet.RequireRoot(t)
	const flows = 8000
	for _, keys := range []string{"burst: 9", "algorithm: fixed-window", "algorithm: sliding-window, slots: 8"} {
		d, err := Load(policyOf(t, fmt.Sprintf("per: src, rate: 9/day, max-flows: %d, %s", flows, keys)), Target{XDP: true}, Foreign(nil))
		noError(t, err)
		defer d.Close()
		sendAll := func() {
			for i := range flows {
				_, err := d.Program().Run(&ebpf.RunOptions{Data: frameFrom([4]byte{10, 0, byte(i >> 8), byte(i)}, 46, 60)})
				noError(t, err)
			}
		}
		sendAll()
		sendAll()
		selected, err := d.allFlows()
		noError(t, err)
		var entries []*table.Entry
		for i, sets := 0, selected[0].Keyed; i < sets.Len(); i++ {
			if way := i ^ table.HeaderIndex(i>>table.WayBits); way != 0 && sets.Header(i).Tags[way] != 0 {
				entries = append(entries, sets.Entry(i))
				sets.Entry(i).Credit |= 1
			}
		}
		sendAll()
		fetched := 0
		for _, e := range entries {
			fetched += 1 - int(e.Credit&1)
		}
		if len(entries) > flows || fetched < flows*90/100 {
			t.Errorf("%s: %d flows have %d entries, and fetched %d", keys, flows, len(entries), fetched)
		}
	}
}

// A test run's first buffer holds a page, less its headroom and the list of the other buffers.
func TestATrailerInAnotherBufferIsCharged(t *testing.T) {
	testnet.RequireRoot(t)
	const firstBufferBytes, frameBytes = 4096 - 256 - 320, 9000
	for _, rule := range []string{"per: src, rate: 1kbit, burst: 8000B", "block: true, match: {length: 8000-9000}"} {
		d, err := Load(policyOf(t, rule), Target{XDP: true}, Foreign(nil))
		noError(t, err)
		defer d.Close()
		code, err := d.Program().Run(&ebpf.RunOptions{Data: frameFrom([4]byte{10, 0, 0, 1}, firstBufferBytes-14, frameBytes)})
		if err != nil || code != xdpDrop {
			t.Errorf("%s: got %d and %v", rule, code, err)
		}
	}
}
