//go:build !linux

package loader

import "context"

// Capture needs Linux.
func (*Attachment) Capture(context.Context, CaptureOptions, func(CapturedPacket) error) (CaptureStats, error) {
	return CaptureStats{}, errNeedsLinux
}
