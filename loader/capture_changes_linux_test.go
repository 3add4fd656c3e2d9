//go:build !guest

// These tests load many programs, which takes an emulated machine too long.

package loader

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/sampler"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

func (r *rig) hasCaptureCode(a *Attachment) (has bool) {
	r.Helper()
	r.check(a.read(func(_ *device, now *running) error {
		c, err := sampler.Open(now.program)
		has = c != nil
		if has {
			return c.Close()
		}
		return err
	}))
	return has
}

func TestCaptureHasPacketsAsTheyCameThroughAChange(t *testing.T) {
	each(t, []place{atEgress, atXDP, onTun[0]}, testnet.Options{}, func(r *rig) {
		const marking = "name: slow lane, match: {dport: 9}, per: src, rate: 1/day, burst: 1, action: dscp=cs1, max-flows: 64"
		a := r.attach(marking)
		taken, stats, err := r.capture(a, CaptureOptions{Rule: "slow lane"}, func() {
			equal(r, "arrived", r.through("10.1.0.1", 2), 2)
			r.attach("name: first, match: {src: 10.1.0.2}, block: true", marking)
			equal(r, "arrived after the change", r.through("10.1.0.1", 1)+r.through("10.1.0.2", 1), 1)
			_, err := a.Capture(r.Context(), CaptureOptions{}, nil)
			r.refused(err, "another capture")
		})
		r.check(err)
		var seen []string
		for _, p := range taken {
			var info packet.Info
			packet.Parse(&info, packet.Frame{Data: p.Packet.Data, Length: p.Packet.Length, Link: packet.Link(p.Packet.Link)})
			seen = append(seen, fmt.Sprint(p.Verdict, " ", p.Rule, ":", info.TOS, info.Bytes))
			equal(r, "recent", time.Since(p.Packet.Time).Abs() < 10*time.Minute, true)
		}
		equal(r, "packets", fmt.Sprint(seen), "[pass :0 100 mark slow lane:0 100 mark slow lane:0 100]")
		equal(r, "counts", stats, CaptureStats{Captured: 3})
		equal(r, "code is left", r.hasCaptureCode(a), false)
	})
}

func TestCaptureSaysWhyItEnded(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		_, _, err := r.capture(a, CaptureOptions{Rule: "none"}, nil)
		r.is(err, policer.ErrInvalid)
		taken, _, err := r.capture(a, CaptureOptions{Rule: "ten"}, func() {
			r.through("10.1.0.1", 2)
			r.attach("name: other, block: true")
		})
		r.refused(err, "rule was removed")
		equal(r, "packets until then", len(taken), 2)

		r.check(a.Ban(banOf("10.1.0.1/32", time.Time{})))
		taken, _, err = r.capture(a, CaptureOptions{Verdicts: []policer.Verdict{policer.Drop}, Count: 2}, func() {
			r.check(r.sender("10.1.0.1", 9).Send(5))
			r.check(a.Detach())
		})
		r.is(err, ErrNotAttached)
		equal(r, "packets", len(taken), 2)
		equal(r, "all are banned", slices.ContainsFunc(taken, func(p CapturedPacket) bool { return !p.Banned || p.Rule != "" }), false)
	})
}

func TestCaptureResetsADeviceOnlyOnce(t *testing.T) {
	each(t, []place{{name: "igc", hook: XDP, alias: "igc"}}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		_, _, err := r.capture(a, CaptureOptions{}, func() { equal(r, "notes", len(a.Notes()), 1) })
		r.check(err)
		equal(r, "code is left", r.hasCaptureCode(a), true)
		r.attach(tenEach, "name: other, block: true")
		equal(r, "code is left after a change", r.hasCaptureCode(a), false)
	})
}
