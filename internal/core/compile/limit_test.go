package compile

import (
	"math/big"
	"testing"
	"time"

	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/policer"
)

func limitOf(t *testing.T, keys string) Limit {
	t.Helper()
	p, err := policer.Parse([]byte("rules: [{name: r, per: src, " + keys + "}]"))
	if err != nil {
		t.Fatal(err)
	}
	return NewLimit(p.Rules[0].WithDefaults().Limit)
}

const day = uint64(24 * time.Hour)

// endsOfTheRange has the slowest, fastest, largest and least round limits that a policy may hold.
var endsOfTheRange = map[string]struct{ units, nanos, allowance uint64 }{
	"rate: 1/day, burst: 3650":                                {1, day, 3650},
	"rate: 1000Mpps, burst: 3650days":                         {1, 1, 3650 * day},
	"rate: 1kB/day, burst: 3650kB":                            {1, day / 1000, 3_650_000},
	"rate: 1tbit, burst: 1048576TiB":                          {125, 1, 1 << 60},
	"rate: 3/s":                                               {3, 1e9, 5},
	"rate: 40.96gbit":                                         {128, 25, 1_280_000_000},
	"rate: 4294967296bit":                                     {1 << 20, 1_953_125, 1 << 27},
	"rate: 999999999999bit":                                   {999_999_999_999, 8e9, 31_249_999_999},
	"rate: 1099511627689/31days, burst: 3650days":             {1_099_511_627_689, 31 * day, 129_458_627_131_124},
	"rate: 1/day, algorithm: fixed-window, window: 31days":    {1, day, 31},
	"rate: 1tbit, algorithm: sliding-window, window: 31days":  {125, 1, 125 * 31 * day},
	"rate: 1kB/day, algorithm: sliding-window, window: 86.4s": {1, day / 1000, 1},
}

func TestRatesAreInLowestTerms(t *testing.T) {
	for keys, want := range endsOfTheRange {
		if l := limitOf(t, keys); l.Units != want.units || l.Nanos != want.nanos || l.Allowance != want.allowance {
			t.Errorf("%s: %d per %d ns, allowance %d; want %+v", keys, l.Units, l.Nanos, l.Allowance, want)
		}
	}
}

func TestSpansAreExact(t *testing.T) {
	for keys := range endsOfTheRange {
		l := limitOf(t, keys)
		for _, units := range []uint64{0, 1, 2, 1<<15 - 1, l.Allowance - 1, l.Allowance} {
			product := new(big.Int).Mul(new(big.Int).SetUint64(units), new(big.Int).SetUint64(l.Nanos))
			nanos, remainder := product.QuoRem(product, new(big.Int).SetUint64(l.Units), new(big.Int))
			span := l.TimeFor(units)
			if !nanos.IsInt64() || span != (Span{nanos.Uint64(), remainder.Uint64()}) {
				t.Errorf("%s: %d units take %v, want {%v %v}", keys, units, span, nanos, remainder)
			}
			if got, part := l.UnitsIn(span); got != units || part != 0 {
				t.Errorf("%s: the time of %d units is worth %d", keys, units, got)
			}
			if got, part := l.UnitsIn(l.Add(span, Span{Remainder: 1})); got+part != units+1 ||
				l.TimeForPart(got, part, l.Nanos) != l.Add(span, Span{Remainder: 1}) {
				t.Errorf("%s: just over the time of %d units is worth %d", keys, units, got)
			}
			if got, want := l.Add(span, l.Unit), l.TimeFor(units+1); got != want {
				t.Errorf("%s: %d units and one more take %v, want %v", keys, units, got, want)
			}
		}
	}
}

func TestLimitsAreKeptOnlyWhileAFlowRefersToThem(t *testing.T) {
	var registry Registry
	flows := &table.Flows{Accounts: table.Table{Memory: make([]byte, table.PageBytes), EntryShift: table.NarrowEntry}}
	change := func(firstUnits, count uint64) (last uint32) {
		ids, err := newLimitIDs(&registry, func() ([]*table.Flows, error) { return []*table.Flows{flows}, nil }, 100)
		if err != nil {
			t.Fatal(err)
		}
		for i := range count {
			last = ids.id(Limit{Units: firstUnits + i})
		}
		if err := ids.finish(&registry); err != nil {
			t.Fatal(err)
		}
		return last
	}
	owing := flows.Accounts.Entry(3)
	owing.CleanAtNanos = 101
	owing.Pack(0, change(1, 7))
	for round := range uint64(8) {
		change((round+1)*100_000, 10_000)
	}
	if len(registry.Limits) > 20_007 {
		t.Errorf("%d limits are kept for policies of 10,000", len(registry.Limits))
	}
	for range 3 {
		change(1<<30, 1)
	}
	if got := registry.Limits[owing.LimitID()].Units; got != 7 || len(registry.Limits) > fewLimits {
		t.Errorf("a flow on record under 7 units now has %d, among %d limits", got, len(registry.Limits))
	}
}
