//go:build linux

package banlist

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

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

// emptyBans returns a list that no program has, on a clock that the test moves.
func emptyBans(t *testing.T, clock *compile.Clock) *List {
	t.Helper()
	testnet.RequireRoot(t)
	list, err := New()
	noError(t, err)
	t.Cleanup(func() { _ = list.Close() })
	list.Clock = func() compile.Clock { return *clock }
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
