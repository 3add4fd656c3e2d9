//go:build linux

package datapath

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/banlist"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bansAt loads a program after the previous one, and returns it with its bans, on a clock that the test moves.
func bansAt(t *testing.T, previous *Datapath, clock *compile.Clock) (*Datapath, *banlist.List) {
	t.Helper()
	testnet.RequireRoot(t)
	d, err := Load(policyOf(t, "exempt: true"), Target{XDP: true}, previous)
	noError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	list, err := banlist.Open(d.Program())
	noError(t, err)
	t.Cleanup(func() { _ = list.Close() })
	list.Clock = func() compile.Clock { return *clock }
	return d, list
}

// storedBans makes a program that has nothing of weir's but the maps of a fixture.
func storedBans(t *testing.T, fixture string, version byte) *ebpf.Program {
	t.Helper()
	testnet.RequireRoot(t)
	text, err := os.ReadFile(fixture)
	noError(t, err)
	ends, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "weir_bans", Type: ebpf.Hash, KeySize: 24, ValueSize: 16, MaxEntries: 1000,
		Flags: unix.BPF_F_NO_PREALLOC | unix.BPF_F_RDONLY_PROG,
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
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()}})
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
	_, err := Load(policyOf(t, "exempt: true"), Target{XDP: true}, Foreign(storedBans(t, fixture, banlist.Version+1)))
	if err == nil || !strings.Contains(err.Error(), "a later release") {
		t.Errorf("bans of a later form: %v", err)
	}
}
