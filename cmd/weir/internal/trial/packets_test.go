package trial

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/policer"
)

func TestOnlyThePacketsThatWaitAtOnceCountAgainstTheBound(t *testing.T) {
	for delay, fits := range map[time.Duration]bool{10 * time.Millisecond: true, time.Second: false} {
		out := &Forwarded{Out: capture.NewWriter(io.Discard, capture.Format{}), MaxWaitingBytes: 50_000}
		judged := &Judged{Record: &capture.Record{}, Decision: policer.Decision{Verdict: policer.Delay, Delay: delay}}
		judged.Data = make([]byte, 1000)
		var err error
		for ; judged.Number < 1000 && err == nil; judged.Number++ {
			judged.ArrivalNanos += time.Millisecond.Nanoseconds()
			err = out.Observe(judged)
		}
		if fits != (err == nil) || err != nil && !strings.HasPrefix(err.Error(), "not enough memory") {
			t.Errorf("a delay of %v: got %v", delay, err)
		}
	}
}
