//go:build linux

package datapath

import (
	"bytes"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/ktime"
	"github.com/weir/weir/internal/kernel/sampler"
)

func TestCaptureCountsOverflowAndEndsWithItsDeadline(t *testing.T) {
	testnet.RequireRoot(t)
	first := Foreign(nil)
	first.WantCapture(sampler.Selection{Verdicts: 0b1111, PerSecond: 1_000_000})
	d, err := Load(policyOf(t, "exempt: true"), Target{XDP: true}, first)
	noError(t, err)
	defer d.Close()
	c, err := sampler.Open(d.Program())
	noError(t, err)
	defer c.Close()
	noError(t, c.Begin())
	// No slow machine is to pass the deadline before the test does.
	c.State.DeadlineNanos *= 1000

	frame := bytes.Repeat([]byte{7}, 3000)
	send := func(packets uint32) (taken uint64, misses sampler.Misses) {
		_, err := d.Program().Run(&ebpf.RunOptions{Data: frame, Repeat: packets})
		noError(t, err)
		for ; ; taken++ {
			s, ok, err := c.Next()
			noError(t, err)
			if !ok {
				break
			} else if !bytes.Equal(s.Frame, frame) {
				t.Fatalf("packet %d is %x", taken, s.Frame)
			}
		}
		misses, err = c.Misses()
		noError(t, err)
		return taken, misses
	}
	taken, misses := send(3000)
	if misses.Overflowed == 0 || taken+misses.Overflowed != 3000 {
		t.Errorf("%d were taken, and missed: %+v", taken, misses)
	}

	c.State.DeadlineNanos = ktime.Now().NowNanos
	if taken, later := send(2); taken != 0 || later != misses || c.DeadlineNanos() != 0 || c.Renew() {
		t.Errorf("after the deadline, %d were taken, the misses are %+v, and the deadline is %d", taken, later, c.DeadlineNanos())
	}
}
