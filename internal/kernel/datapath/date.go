//go:build linux

package datapath

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/core/compile"
)

// DateErrorNanos is added to the date. Only tests change it, since they must not set the machine's clock.
var DateErrorNanos atomic.Int64

// DateOffset returns how far the date is ahead of the programs' clock. It changes only when the date
// is set or the machine sleeps, and the ends that programs were given before that are then off by as much.
func DateOffset() time.Duration { return time.Duration(kernelClock().UnixOffsetNanos) }

// Retime works each ban's end out again from the date that it was given.
func (b *Bans) Retime() error {
	const slackNanos = uint64(100 * time.Millisecond)
	clock := b.clock()
	var keys []compile.BanKey
	var ends []banEnd
	err := b.each(func(key compile.BanKey, end banEnd) {
		// An end of zero would read as no ban at all, and upset the count.
		nanos := max(clock.Nanos(time.UnixMicro(end.UnixMicros)), 1)
		if end.Nanos != compile.Never && max(nanos, end.Nanos)-min(nanos, end.Nanos) > slackNanos {
			keys = append(keys, key)
			ends = append(ends, banEnd{nanos, end.UnixMicros})
		}
	})
	if err != nil || len(keys) == 0 {
		return err
	}
	defer b.countChange()()
	b.filter.ChangesLeft = 0
	if _, err := b.ends.BatchUpdate(keys, ends, nil); err != nil {
		return err
	}
	return b.sweep()
}
