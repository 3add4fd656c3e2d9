package compile

import (
	"math/big"
	"testing"
	"time"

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
		for _, units := range []uint64{0, 1, 2, maxChargePackets, l.Allowance - 1, l.Allowance} {
			product := new(big.Int).Mul(new(big.Int).SetUint64(units), new(big.Int).SetUint64(l.Nanos))
			nanos, remainder := product.QuoRem(product, new(big.Int).SetUint64(l.Units), new(big.Int))
			span := l.TimeFor(units)
			if !nanos.IsInt64() || span != (Span{nanos.Uint64(), remainder.Uint64()}) {
				t.Errorf("%s: %d units take %v, want {%v %v}", keys, units, span, nanos, remainder)
			}
			if got := l.UnitsIn(span); got != units {
				t.Errorf("%s: the time of %d units is worth %d", keys, units, got)
			}
			if got := l.UnitsIn(l.Add(span, Span{Remainder: 1})); got != units+1 {
				t.Errorf("%s: just over the time of %d units is worth %d", keys, units, got)
			}
			if got, want := l.Add(span, l.Unit), l.TimeFor(units+1); got != want {
				t.Errorf("%s: %d units and one more take %v, want %v", keys, units, got, want)
			}
		}
	}
}

func TestLimitIDIsReusedOnlyOnceNoFlowCanReferToIt(t *testing.T) {
	var registry Registry
	change := func(nowNanos uint64, rateText string) uint32 {
		rate, err := policer.ParseRate(rateText)
		if err != nil {
			t.Fatal(err)
		}
		ids := newLimitIDs(&registry, nowNanos)
		id := ids.id(policer.Limit{Rate: rate, Burst: policer.Burst{Packets: 1000}})
		if err := ids.finish(&registry); err != nil {
			t.Fatal(err)
		}
		return id
	}
	// A bucket of the first limit takes 1,000 hours to refill.
	first := change(1, "1/h")
	if change(1000*day, "1/h") != first {
		t.Error("a limit in use lost its id")
	}
	if change(5000*day, "1pps") == first || change(5040*day, "2pps") == first {
		t.Error("an id was reused while a bucket could still be refilling under it")
	}
	if change(10_000*day, "3pps"); len(registry.Limits) > 3 {
		t.Errorf("no id was reused: %d limits", len(registry.Limits))
	}
}
