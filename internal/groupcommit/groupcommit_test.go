package groupcommit

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/weir/weir/policer"
)

func TestWaitingCallsShareACommitAndKeepTheirOwnOutcomes(t *testing.T) {
	const calls, bad, cancelled = 64, "7", "9"
	var q Queue
	var made []string
	commits, errBad, release := 0, errors.New("bad"), make(chan struct{})
	commit := func(_ context.Context, changes []policer.Change) error {
		<-release
		commits++
		if slices.ContainsFunc(changes, func(c policer.Change) bool { return c.Rule == bad }) {
			return errBad
		}
		for _, c := range changes {
			made = append(made, c.Rule)
		}
		return nil
	}
	awaitQueue := func(length int) {
		for ; ; runtime.Gosched() {
			q.mu.Lock()
			reached := q.isRunning && len(q.waiting) == length
			q.mu.Unlock()
			if reached {
				return
			}
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range calls {
		name, ctx := strconv.Itoa(i), t.Context()
		if name == cancelled {
			ctx = ended
		}
		callers.Go(func() {
			err := q.Do(ctx, []policer.Change{{Rule: name}}, commit, func(error) bool { return true })
			if want := map[string]error{bad: errBad, cancelled: context.Canceled}[name]; !errors.Is(err, want) {
				t.Errorf("call %s: got %v, want %v", name, err, want)
			}
		})
		awaitQueue(i)
	}
	cancel()
	awaitQueue(calls - 2)
	close(release)
	callers.Wait()
	if len(made) != calls-2 || slices.Contains(made, cancelled) || commits > 14 {
		t.Errorf("%d commits made %v", commits, made)
	}
}
