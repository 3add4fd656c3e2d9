//go:build linux

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

// Each should get 40 Mbit/s. Under a rule that is per all, each flood gets 97 and each stream 0.3.
func TestFloodsLeaveStreamsTheirShare(t *testing.T) {
	testnet.RequireRoot(t)
	stream, flood := customer{cubic, 1, nearRoundTrip, 0}, customer{traffic: udp, floodMbit: 110}
	c := &contest{
		divider:   weirDivider("plans", "{name: plans, per: src, rate: 100mbit, total: %dmbit}"),
		totalMbit: 200, customers: []customer{flood, flood, stream, stream, stream},
	}
	if err := holdContests(time.Second, 3*time.Second, c); err != nil {
		t.Fatal(err)
	}
	t.Logf("Mbit/s: %.1f", c.gotMbit)
	if slices.Min(c.gotMbit) < 10 || slices.Max(c.gotMbit) > 80 {
		t.Error("want about 40 Mbit/s for each")
	}
}

func TestFiguresOfAContest(t *testing.T) {
	c := contest{totalMbit: 50, gotMbit: []float64{30, 10, 0, 0}}
	if c.usedPercent() != 80 || c.jainIndex() != 0.4 {
		t.Errorf("%v%% used with an index of %v, want 80%% and 0.4", c.usedPercent(), c.jainIndex())
	}
}
