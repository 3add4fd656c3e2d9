package conformance

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var shrinkTime = flag.Duration("shrink", 2*time.Second, "how long to search for a smaller case after a failure")

// A trial stands in for the test while a case is tried again, and catches its failure.
type trial struct {
	testing.TB
	cleanups []func()
}

type trialFailure string

func (*trial) Fatalf(format string, args ...any) { panic(trialFailure(fmt.Sprintf(format, args...))) }
func (t *trial) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

// try does the events to a fresh engine, and returns how that fails, if it does.
func (s *subject) try(events []event) (failure trialFailure) {
	t := &trial{TB: s.t}
	defer func() {
		for _, f := range t.cleanups {
			f()
		}
		if r := recover(); r != nil {
			failure = r.(trialFailure)
		}
	}()
	again := s.variant.start(t, s.firstPolicy)
	again.repeat(events)
	again.stats()
	return ""
}

// fail ends the test. Where the oracle disagreed, it shows as few events as still make it do so.
func (s *subject) fail(format string, args ...any) {
	s.t.Helper()
	message := fmt.Sprintf(format, args...)
	if _, trying := s.t.(*trial); trying || s.model == nil || s.try(s.history) == "" {
		s.t.Fatalf("%s", message)
	}
	events, deadline := s.history, time.Now().Add(*shrinkTime)
	for run := len(events) / 2; run > 0; run /= 2 {
		for end := len(events); end >= run && time.Now().Before(deadline); end -= run {
			fewer := slices.Concat(events[:end-run], events[end:])
			if failure := s.try(fewer); failure != "" {
				events, message = fewer, string(failure)
			}
		}
	}
	var log strings.Builder
	for _, e := range events[max(0, len(events)-30):] {
		fmt.Fprintln(&log, e.describe())
	}
	s.t.Fatalf("under\n%s%d events, ending\n%s%s", text(s.firstPolicy), len(events), &log, message)
}
