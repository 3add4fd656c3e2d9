package userspace_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

func setLimit[K comparable](t *testing.T, l *userspace.Limiter[K], now time.Time, keys string) {
	t.Helper()
	if err := l.SetLimitAt(now, limiterRule(t, keys).Limit); err != nil {
		t.Error(err)
	}
}

func TestSetLimitKeepsWhatEachKeyHasUsed(t *testing.T) {
	// A key takes 6 of 10, the limit changes, and it takes what it can at once and after 500 ms.
	for _, c := range []struct {
		fixed, to            string
		left, later, another int
	}{
		{"burst=10", "rate=2/s", 4, 1, 10},
		{"", "rate=40/s burst=30", 4, 20, 30},
		{"", "rate=2/s burst=3", 3, 1, 3},
		{"algorithm=leaky-bucket burst=10", "rate=4/s", 4, 2, 10},
		{"algorithm=fixed-window", "rate=20/s", 14, 0, 20},
		{"algorithm=fixed-window", "rate=5/s", 0, 0, 5},
		{"algorithm=sliding-window", "rate=8/s", 2, 0, 8},
		{"algorithm=sliding-window slots=5", "rate=8/s", 2, 0, 8},
	} {
		from := "rate=10/s " + c.fixed
		if c.fixed == "" {
			from += "burst=10"
		}
		l, now := newLimiter[int](t, from, userspace.MaxKeys(1000)), time.Unix(1, 0)
		for key := range 300 {
			allowedOf(l, now, key, 6)
		}
		setLimit(t, l, now, c.to+" "+c.fixed)
		for key := range 300 {
			left, later := allowedOf(l, now, key, 50), allowedOf(l, now.Add(500*time.Millisecond), key, 50)
			if left != c.left || later != c.later {
				t.Fatalf("%+v: key %d got %d and then %d", c, key, left, later)
			}
		}
		if got := allowedOf(l, now, -1, 50); got != c.another {
			t.Errorf("%+v: a new key got %d", c, got)
		}
	}
}

func TestSetLimitKeepsTheTokensOfAnEmptyStart(t *testing.T) {
	l, start := newLimiter[string](t, "rate=10/s burst=100 start=empty"), time.Unix(1, 0)
	l.AllowN(start, "", 1)
	now := start.Add(3 * time.Second)
	allowedOf(l, now, "seen", 10)
	setLimit(t, l, now, "rate=1/s burst=100 start=empty")
	now = now.Add(2 * time.Second)
	if seen, unseen := allowedOf(l, now, "seen", 100), allowedOf(l, now, "unseen", 100); seen != 22 || unseen != 32 {
		t.Errorf("the keys got %d and %d, want 22 and 32", seen, unseen)
	}
}

func TestSetLimitRefusesWhatRecordsCannotFollow(t *testing.T) {
	l := newLimiter[int](t, "rate=3/s algorithm=fixed-window")
	for _, keys := range []string{
		"", "rate=9/s", "rate=9/s algorithm=fixed-window window=1m", "rate=1mbit algorithm=fixed-window window=1s",
	} {
		if err := l.SetLimit(limiterRule(t, keys).Limit); !errors.Is(err, policer.ErrInvalid) {
			t.Errorf("%q: got %v", keys, err)
		}
	}
	if got := allowedOf(l, time.Now(), 0, 9); got != 3 {
		t.Errorf("the old limit of 3 allowed %d", got)
	}
}

func TestForgetFreesOnlyItsKey(t *testing.T) {
	for _, algorithm := range limiterAlgorithms {
		l, start := newLimiter[int](t, "rate=10/s "+algorithm, userspace.MaxKeys(200)), time.Unix(1, 0)
		l.AllowN(start, -1, 1)
		now := start.Add(time.Minute)
		fresh := allowedOf(l, now, -2, 20)
		for key := range 100 {
			allowedOf(l, now, key, 20)
		}
		for key := 0; key < 200; key += 2 {
			l.Forget(key)
		}
		for key := range 100 {
			if got, want := allowedOf(l, now, key, 20), fresh*(1-key%2); got != want || fresh == 0 {
				t.Fatalf("%s: key %d got %d, want %d", algorithm, key, got, want)
			}
		}
	}
}

func TestWaitersFollowAChange(t *testing.T) {
	// Three wait for 1, 2 and 1 units, which would come after 1, 3 and 4 s. The change comes after 500 ms.
	for name, c := range map[string]struct {
		limit  string
		millis []int64
		errs   map[int]error
	}{
		"faster":          {"rate=10/s burst=2", []int64{0, 550, 750, 850}, nil},
		"slower":          {"rate=6/min burst=2", []int64{0, 5500, 25500, 35500}, nil},
		"a smaller burst": {"rate=1/s burst=1", []int64{0, 1000, 500, 2000}, map[int]error{2: userspace.ErrNeverFits}},
		"forgotten":       {"", []int64{0, 500, 1500, 2500}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				crowd := newCrowd(t, "rate=1/s burst=2")
				for _, n := range []int{2, 1, 2, 1} {
					crowd.call(t.Context(), "a", n)
				}
				time.Sleep(500 * time.Millisecond)
				if c.limit == "" {
					crowd.limiter.Forget("a")
				} else if err := crowd.limiter.SetLimit(limiterRule(t, c.limit).Limit); err != nil {
					t.Error(err)
				}
				crowd.want(t, c.errs, c.millis...)
			})
		})
	}
}

func TestChangesAmongRacingCallersGrantNothing(t *testing.T) {
	const keys, burst = 100, 50
	l, now := newLimiter[int](t, "rate=1/day burst=50", userspace.MaxKeys(1000)), time.Now()
	var allowed atomic.Int64
	var racers sync.WaitGroup
	for racer := range 4 {
		racers.Go(func() {
			for round := range burst {
				for key := range keys {
					allowed.Add(int64(allowedOf(l, now, key, 1)))
				}
				setLimit(t, l, now, fmt.Sprintf("rate=%d/day burst=50", 1+racer+round))
				l.Forget(-1)
				if err := l.Wait(t.Context(), -2-racer, 1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	racers.Wait()
	if allowed.Load() != keys*burst {
		t.Errorf("allowed %d, want %d", allowed.Load(), keys*burst)
	}
}

func TestALimiterAllocatesNothingAfterAChange(t *testing.T) {
	l := newLimiter[string](t, "rate=10/s")
	setLimit(t, l, time.Now(), "rate=20/s")
	allocations := testing.AllocsPerRun(100, func() {
		l.Allow("a")
		l.Check(time.Now(), "a", 1)
		l.Forget("a")
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestTheMiddlewareKeysAClientByItsAddressOrItsSlash64(t *testing.T) {
	handler := limitByClient(newLimiter[netip.Prefix](t, "rate=1/day burst=1"),
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, c := range []struct {
		peer  string
		isNew bool
	}{
		{"[2001:db8:0:1::1]:1", true}, {"[2001:db8:0:1:ffff::2]:2", false}, {"[2001:db8::1]:1", true},
		{"192.0.2.1:1", true}, {"[::ffff:192.0.2.1]:2", false}, {"[::ffff:192.0.2.2]:1", true}, {"192.0.2.0:1", true},
		{"[fe80::1%eth0]:1", true}, {"[fe80::2%eth0]:1", false}, {"@", true}, {"", false},
	} {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.RemoteAddr = c.peer
		handler.ServeHTTP(response, request)
		if (response.Code == http.StatusOK) != c.isNew {
			t.Errorf("%q got %d", c.peer, response.Code)
		}
	}
}
