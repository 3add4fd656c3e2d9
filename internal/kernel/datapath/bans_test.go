//go:build linux

package datapath

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bansAt loads a program after the previous one, and returns it with its bans, on a clock that the test moves.
func bansAt(t *testing.T, previous *Datapath, clock *compile.Clock) (*Datapath, *Bans) {
	t.Helper()
	testnet.RequireRoot(t)
	d, err := Load(policyOf(t, "exempt: true"), Target{XDP: true}, previous)
	noError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	list, err := OpenBans(d.Program())
	noError(t, err)
	t.Cleanup(func() { _ = list.Close() })
	list.clock = func() compile.Clock { return *clock }
	return d, list
}

func emptyBans(t *testing.T, clock *compile.Clock) *Bans {
	t.Helper()
	first := Foreign(nil)
	first.WantBans()
	_, list := bansAt(t, first, clock)
	return list
}

func manyBans(first, count int, until time.Time) (bans []policer.Ban) {
	for i := range count {
		addr := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(10<<24+first+i))))
		bans = append(bans, policer.Ban{Prefix: netip.PrefixFrom(addr, 32), Until: until})
	}
	return bans
}

func TestFullListIsRefusedUntilBansEnd(t *testing.T) {
	var clock compile.Clock
	var never time.Time
	list, count := emptyBans(t, &clock), policer.MaxBans
	if testing.Short() {
		// An emulated machine takes too long for a million, so the list is told that it has the rest.
		count = 1000
	}
	noError(t, list.Add(manyBans(0, count-1, time.Unix(60, 0))))
	list.filter.Count += uint32(policer.MaxBans - count)
	if err := list.Add(manyBans(count-1, 2, never)); !errors.Is(err, compile.ErrBansFull) {
		t.Fatalf("one too many: %v", err)
	}
	if made, _ := list.Covering(manyBans(count-1, 1, never)[0].Prefix.Addr()); made != nil {
		t.Errorf("a refusal made %v", made)
	}
	noError(t, list.Add(manyBans(count-1, 1, never)))
	noError(t, list.Add(manyBans(0, 1, never)))

	clock.NowNanos = uint64(time.Minute)
	noError(t, list.Add(manyBans(count, 5, never)))
	if all, err := list.All(); err != nil || len(all) != 7 || list.filter.Count != 7 {
		t.Errorf("%d bans are left, counted as %d; %v", len(all), list.filter.Count, err)
	}
}

func TestFilterSparesLookupsAndForgets(t *testing.T) {
	list, count := emptyBans(t, &compile.Clock{}), 100_000
	if testing.Short() {
		count = 2000
	}
	bans, wide := manyBans(0, count, time.Time{}), []policer.Ban{{Prefix: netip.MustParsePrefix("192.0.2.0/24")}}
	noError(t, errors.Join(list.Add(bans), list.Add(wide)))
	lookups := func(bans []policer.Ban) int {
		return len(slices.DeleteFunc(slices.Clone(bans), func(b policer.Ban) bool { return !list.filter.mayHold(compile.KeyOfBan(b)) }))
	}
	if n := lookups(manyBans(count, count, time.Time{})); n > count/500 {
		t.Errorf("%d of %d other addresses need a lookup", n, count)
	}
	noError(t, list.Remove(bans))
	if n := lookups(bans); n != 0 || lookups(wide) != 1 {
		t.Errorf("%d lifted bans still need a lookup, and the last one %d", n, lookups(wide))
	}
	noError(t, list.Remove(wide))
	if list.filter.ShapeCount != [2]uint16{} {
		t.Errorf("an empty list has shapes: %v", list.filter.ShapeCount)
	}
}

// storedBans makes a program that has nothing of weir's but the maps of a fixture.
func storedBans(t *testing.T, fixture string, version byte) *ebpf.Program {
	t.Helper()
	testnet.RequireRoot(t)
	text, err := os.ReadFile(fixture)
	noError(t, err)
	ends, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "weir_bans", Type: ebpf.Hash, KeySize: 24, ValueSize: 16, MaxEntries: 1000, Flags: unix.BPF_F_NO_PREALLOC | unix.BPF_F_RDONLY_PROG,
	})
	noError(t, err)
	defer ends.Close()
	var filter []byte
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		data, _ := hex.DecodeString(fields[len(fields)-1])
		switch number, _ := strconv.Atoi(fields[1]); fields[0] {
		case "ban":
			noError(t, ends.Put(data[:24], data[24:]))
		case "size":
			filter = make([]byte, number)
		case "at":
			copy(filter[number:], data)
		}
	}
	filter[0] += version - 1
	filterMap, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "weir_ban_filter", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(filter)), MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE,
	})
	noError(t, err)
	defer filterMap.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, License: "MIT", Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()}})
	noError(t, err)
	t.Cleanup(func() { _ = program.Close() })
	noError(t, errors.Join(filterMap.Put(uint32(0), filter), program.BindMap(ends), program.BindMap(filterMap)))
	return program
}

func TestBansOfForm1OutlastAnUpgrade(t *testing.T) {
	const fixture = "testdata/bans-v1.txt"
	d, list := bansAt(t, Foreign(storedBans(t, fixture, 1)), &compile.Clock{})
	for address, want := range map[string]string{
		"192.0.2.7": "[192.0.2.7]", "198.51.100.9": "[198.51.100.0/24 dst until 2100-01-31T18:00:00Z]",
		"2001:db8:bad::1:5": "[2001:db8:bad::1:0/112]", "192.0.2.8": "[]",
	} {
		if got, err := list.Covering(netip.MustParseAddr(address)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v and %v, want %s", address, got, err, want)
		}
	}
	for last, want := range map[byte]bool{7: true, 8: false} {
		frame := frameFrom([4]byte{192, 0, 2, last}, 50, 64)
		if code, err := d.Program().Run(&ebpf.RunOptions{Data: frame}); err != nil || (code == xdpDrop) != want {
			t.Errorf("from 192.0.2.%d: got %d and %v", last, code, err)
		}
	}
	_, err := Load(policyOf(t, "exempt: true"), Target{XDP: true}, Foreign(storedBans(t, fixture, banForm+1)))
	if err == nil || !strings.Contains(err.Error(), "a later release") {
		t.Errorf("bans of a later form: %v", err)
	}
}
