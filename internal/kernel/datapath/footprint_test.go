//go:build linux

package datapath

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// mapBytes returns what the kernel accounts for the maps that a program keeps alive.
func mapBytes(t *testing.T, d *Datapath) (total uint64) {
	info, err := d.Program().Info()
	if err != nil {
		t.Fatal(err)
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := d.open(id)
		if err != nil {
			t.Fatal(err)
		}
		info, err := m.Info()
		if err != nil {
			t.Fatal(err)
		}
		bytes, _ := info.Memlock()
		total += bytes
	}
	return total
}

func withOverrides(t *testing.T, count int, terms func(int, *policer.Override)) *policer.Policy {
	p := policyOf(t, "per: src, rate: 10/s, match: {dport: 53}")
	for i := range count {
		address := netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
		o := policer.Override{Flows: []policer.Flow{{Fields: policer.PerSrc, Src: netip.PrefixFrom(address, 32)}}}
		terms(i, &o)
		p.Rules[0].Overrides = append(p.Rules[0].Overrides, o)
	}
	return p
}

func change(t *testing.T, previous *Datapath, p *policer.Policy) *Datapath {
	d, err := Load(p, Target{}, previous)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func TestFootprintCoversWhatTheKernelTakes(t *testing.T) {
	testnet.RequireRoot(t)
	p := withOverrides(t, 50_000, func(i int, o *policer.Override) { o.Group = fmt.Sprint("account", i) })
	taken, reckoned := mapBytes(t, change(t, change(t, nil, p), p)), compile.NewFootprint(p, ebpf.MustPossibleCPU()).Total()
	// Linux 6.1 leaves a hash map's own overhead out of its figure.
	if taken > reckoned || taken < reckoned*7/10 {
		t.Errorf("the kernel takes %d bytes, and %d were reckoned", taken, reckoned)
	}
	spec, _ := tcSpec()
	if bytes := spec.Maps["weir_datagrams"].ValueSize; bytes != compile.DatagramSetBytes {
		t.Errorf("a set of datagrams takes %d bytes, and %d are reckoned", bytes, compile.DatagramSetBytes)
	}
	perCPU := spec.Maps["weir_work"].ValueSize + spec.Maps["weir_visits"].ValueSize*(compile.Lanes+256)
	p.Rules = slices.Repeat([]policer.Rule{{Block: true}}, 256)
	if reckoned := compile.NewFootprint(p, 128).Counters; reckoned < 2*128*uint64(perCPU) {
		t.Errorf("%d bytes were reckoned for two programs' counters of %d on each of 128 CPUs", reckoned, perCPU)
	}
}

func TestWhatIsRetiredIsFreed(t *testing.T) {
	testnet.RequireRoot(t)
	var d *Datapath
	for round := range 4 {
		d = change(t, d, withOverrides(t, 10_000, func(i int, o *policer.Override) {
			o.Burst.Packets, o.Group = uint64(round*10_000+i+1), fmt.Sprint(round, "-", i)
		}))
	}
	small := withOverrides(t, 0, nil)
	for range 3 {
		d = change(t, d, small)
	}
	if after, fresh := mapBytes(t, d), mapBytes(t, change(t, nil, small)); after > fresh+64<<10 {
		t.Errorf("a small policy takes %d bytes after large ones, and %d on its own", after, fresh)
	}
}

func TestDefaultsAddUnderAMegabyte(t *testing.T) {
	testnet.RequireRoot(t)
	p := policyOf(t, "per: src, rate: 10mbit, max-flows: 16")
	p.PassUnparsed, p.FragmentsApart = true, true
	without := mapBytes(t, change(t, nil, p))
	p.PassUnparsed, p.FragmentsApart = false, false
	if added := mapBytes(t, change(t, nil, p)) - without; added == 0 || added > 1e6 {
		t.Errorf("the defaults add %d bytes", added)
	}
}
