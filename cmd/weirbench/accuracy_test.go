//go:build linux

package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestFiguresOfADelivery(t *testing.T) {
	// 8 Mbit/s is 1 MB/s, with a burst of 250 kB. The flow overdraws by an aggregate, then gets 90%.
	d := delivery{rateMbit: 8}
	for at := readingInterval; at <= 4*time.Second; at += readingInterval {
		bytes := 250_000 + 67_500 + 1e6*at.Seconds() - 1e5*max(0, at.Seconds()-2)
		d.readings = append(d.readings, reading{at, bytes})
	}
	got := []float64{d.settledPercent(), d.overshootPercent(), d.aggregatesOverAllowance()}
	if want := []float64{90, 31.75, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALimiterThatIsNotInThePathIsCaught(t *testing.T) {
	testnet.RequireRoot(t)
	none := limiter{install: func(*testnet.Pair, int) error { return nil }}
	d := &delivery{limiter: none, traffic: cubic, rateMbit: 1}
	if err := deliver(time.Second, d); err == nil || !strings.Contains(err.Error(), "did not police") {
		t.Errorf("got %v after %v", err, d.readings)
	}
}
