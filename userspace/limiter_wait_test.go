package userspace_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/userspace"
)

// A crowd calls Wait from several goroutines, under synctest's clock.
type crowd struct {
	limiter *userspace.Limiter[string]
	start   time.Time
	done    sync.WaitGroup
	// millis holds when each call returned, and errs what.
	millis [8]int64
	errs   [8]error
	calls  int
}

func newCrowd(t *testing.T, keys string) *crowd {
	return &crowd{limiter: newLimiter[string](t, keys, userspace.MaxKeys(16)), start: time.Now()}
}

// call returns once the new caller is served or in line.
func (c *crowd) call(ctx context.Context, key string, n int) {
	i := c.calls
	c.calls++
	c.done.Go(func() {
		c.errs[i] = c.limiter.Wait(ctx, key, n)
		c.millis[i] = time.Since(c.start).Milliseconds()
	})
	synctest.Wait()
}

func (c *crowd) want(t *testing.T, errs map[int]error, millis ...int64) {
	t.Helper()
	c.done.Wait()
	if got := c.millis[:c.calls]; !slices.Equal(got, millis) {
		t.Errorf("returned after %v ms, want %v", got, millis)
	}
	for i, err := range c.errs {
		if !errors.Is(err, errs[i]) {
			t.Errorf("call %d: got %v, want %v", i, err, errs[i])
		}
	}
}

func TestWaitReleasesOnTimeAndInOrder(t *testing.T) {
	for keys, want := range map[string][]int64{
		"rate=10/s burst=2 algorithm=leaky-bucket":   {0, 100, 200, 300, 400},
		"rate=3/s burst=9 algorithm=leaky-bucket":    {0, 333, 666, 1000, 1333},
		"rate=10/s burst=2":                          {0, 0, 100, 200, 300},
		"rate=10/s burst=2 start=empty":              {100, 200, 300, 400, 500},
		"rate=2/s algorithm=fixed-window":            {0, 0, 1000, 1000, 2000},
		"rate=2/s algorithm=sliding-window":          {0, 0, 1500, 2000, 3000},
		"rate=2/s algorithm=sliding-window slots=4":  {0, 0, 1000, 1000, 2000},
		"rate=1/day burst=1 algorithm=token-bucket ": {0, 864e5, 2 * 864e5, 3 * 864e5, 4 * 864e5},
	} {
		t.Run(keys, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, keys)
				for range want {
					c.call(t.Context(), "a", 1)
				}
				c.want(t, nil, want...)
			})
		})
	}
}

func TestNobodyOvertakesALargeRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, "rate=10/s burst=5")
		c.call(t.Context(), "a", 3)
		c.call(t.Context(), "a", 5)
		c.call(t.Context(), "a", 1)
		c.call(t.Context(), "b", 5)
		c.call(t.Context(), "b", 2)
		if c.limiter.Allow("a") {
			t.Error("Allow went past the line")
		}
		c.want(t, nil, 0, 300, 400, 0, 200)
		time.Sleep(100 * time.Millisecond)
		if !c.limiter.Allow("a") {
			t.Error("Allow is still refused with nobody in line")
		}
	})
}

func TestACancelledWaitCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, "rate=10/s algorithm=leaky-bucket")
		cancelled, cancel := context.WithCancel(t.Context())
		for _, ctx := range []context.Context{t.Context(), cancelled, t.Context(), cancelled, t.Context()} {
			c.call(ctx, "a", 1)
		}
		time.Sleep(30 * time.Millisecond)
		cancel()
		c.call(cancelled, "b", 1)
		c.call(t.Context(), "b", 1)
		c.want(t, map[int]error{1: context.Canceled, 3: context.Canceled, 5: context.Canceled}, 0, 30, 100, 30, 200, 30, 30)
	})
}

func TestWaitFailsAtOnceWhenItCannotSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, "rate=10/s burst=5")
		soon, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
		defer cancel()
		c.call(t.Context(), "a", 6)
		c.call(t.Context(), "a", -1)
		c.call(soon, "a", 5)
		c.call(soon, "a", 2)
		c.call(soon, "a", 1)
		c.call(soon, "a", 1)
		c.call(soon, "a", 0)
		c.want(t, map[int]error{
			0: userspace.ErrNeverFits, 1: userspace.ErrNeverFits, 3: context.DeadlineExceeded, 5: context.DeadlineExceeded,
		}, 0, 0, 0, 0, 100, 100, 0)
	})
}

func TestWaitersOfManyKeysOutliveAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, "rate=10/s burst=1")
		for _, key := range []string{"a", "b", "c", "a", "b", "c", "b"} {
			c.call(t.Context(), key, 1)
		}
		for i := range 1000 {
			c.limiter.Allow(string(rune(1000 + i)))
		}
		c.want(t, nil, 0, 0, 0, 100, 100, 100, 200)
	})
}
