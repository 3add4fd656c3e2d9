package loader

import (
	"bytes"
	"context"
	"testing"

	"github.com/google/gopacket/layers"

	"github.com/weir/weir/internal/dev/testnet"
)

// capture runs a capture for as long as during takes.
func (r *rig) capture(a *Attachment, o CaptureOptions, during func()) (taken []CapturedPacket, stats CaptureStats, err error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	o.Started = func() error {
		during()
		cancel()
		return nil
	}
	stats, err = a.Capture(ctx, o, func(p CapturedPacket) error {
		p.Packet.Data = bytes.Clone(p.Packet.Data)
		taken = append(taken, p)
		return nil
	})
	return taken, stats, err
}

func TestCaptureRestoresATagThatTheKernelTookOff(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		frame := r.frame(7, layers.IPProtocolUDP, 72)
		taken, _, err := r.capture(r.attach("name: tagged, match: {vlan: 7}, block: true"), CaptureOptions{Rule: "tagged"}, func() {
			r.check(r.packetSocket(r.from.Namespace, testnet.Device, 0).Send(frame))
			r.arrived()
		})
		r.check(err)
		if len(taken) != 1 || !bytes.Equal(taken[0].Packet.Data, frame) || taken[0].Packet.Length != len(frame) {
			r.Errorf("sent %x, and took %+v", frame, taken)
		}
	})
}
