package userspace_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// Each answer is held against AllowN, on limiters that were given the same requests.
func TestCheckTellsExactlyWhatAllowNWouldDo(t *testing.T) {
	rate, err := policer.ParseRate("7/3s")
	if err != nil {
		t.Fatal(err)
	}
	type request struct {
		at time.Time
		n  int
	}
	for _, limit := range []policer.Limit{
		{Burst: policer.Burst{Packets: 7}}, {Burst: policer.Burst{Packets: 7}, StartEmpty: true},
		{Burst: policer.Burst{Packets: 7}, Algorithm: policer.LeakyBucket},
		{Algorithm: policer.FixedWindow}, {Algorithm: policer.SlidingWindow}, {Algorithm: policer.SlidingWindow, Slots: 4},
	} {
		limit.Rate = rate
		fresh := func() *userspace.Limiter[int] {
			l, err := userspace.NewLimiter[int](limit, userspace.MaxKeys(1))
			if err != nil {
				t.Fatal(err)
			}
			return l
		}
		var history []request
		allows := func(at time.Time, n int) (last bool) {
			l := fresh()
			for _, r := range append(slices.Clip(history), request{at, n}) {
				last = l.AllowN(r.at, 0, r.n)
			}
			return last
		}
		l, random, now := fresh(), rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 0)
		for step := range 100 {
			n := 1 + random.IntN(7)
			got := l.Check(now, 0, n)
			right := got.Allowed == allows(now, n) && got.Allowed == (got.RetryAfter == 0)
			history = append(history, request{now, n})
			right = right && allows(now, got.Remaining) && !allows(now, got.Remaining+1)
			if retry := now.Add(got.RetryAfter); !right || !got.Allowed && (!allows(retry, n) || allows(retry.Add(-1), n)) {
				t.Fatalf("%+v, step %d: %d units got %+v", limit, step, n, got)
			}
			now = now.Add(time.Duration(random.IntN(2e9) - 2e8))
		}
		never := userspace.Result{RetryAfter: userspace.Never}
		for n, want := range map[int]userspace.Result{0: {Allowed: true}, -1: never, 8: never} {
			want.Remaining = 7
			if l.Check(now.Add(time.Hour), 0, n) != want {
				t.Errorf("%+v: %d units did not get %+v", limit, n, want)
			}
		}
	}
}
