//go:build linux

// Package ktime reads the clock that BPF programs go by.
package ktime

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
)

// namespaceOffset is how far this process's time namespace is ahead of the machine's monotonic clock.
// It is read at the start, because the file describes the namespace that children will get.
var namespaceOffset = readNamespaceOffset()

func readNamespaceOffset() time.Duration {
	// A kernel without time namespaces has no such file, and no offset.
	text, _ := os.ReadFile("/proc/self/timens_offsets")
	var clock string
	var seconds, nanos int64
	_, _ = fmt.Sscan(string(text), &clock, &seconds, &nanos) // The first line is the monotonic clock's.
	return time.Duration(seconds)*time.Second + time.Duration(nanos)
}

// Now reads the clock of bpf_ktime_get_ns, which knows no time namespace.
func Now() compile.Clock {
	var monotonic, wall unix.Timespec
	// These fail only for an unknown clock.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic)
	_ = unix.ClockGettime(unix.CLOCK_REALTIME, &wall)
	nowNanos := monotonic.Nano() - namespaceOffset.Nanoseconds()
	return compile.Clock{NowNanos: uint64(nowNanos), UnixOffsetNanos: wall.Nano() + DateErrorNanos.Load() - nowNanos}
}

// DateErrorNanos is added to the date. Only tests change it, since they must not set the machine's clock.
var DateErrorNanos atomic.Int64
