package userspace_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

var limiterAlgorithms = []string{
	"algorithm=token-bucket", "start=empty", "algorithm=leaky-bucket", "algorithm=fixed-window",
	"algorithm=sliding-window", "algorithm=sliding-window slots=5",
}

// limiterRule reads keys such as "rate=10/s burst=3".
func limiterRule(t testing.TB, keys string) policer.Rule {
	t.Helper()
	rule := policer.Rule{Name: "test", Per: policer.PerSrc}
	for pair := range strings.FieldsSeq(keys) {
		key, value, _ := strings.Cut(pair, "=")
		if err := rule.Set(key, value); err != nil {
			t.Fatal(err)
		}
	}
	return rule
}

func newLimiter[K comparable](t testing.TB, keys string, options ...userspace.LimiterOption) *userspace.Limiter[K] {
	t.Helper()
	limiter, err := userspace.NewLimiter[K](limiterRule(t, keys).Limit, options...)
	if err != nil {
		t.Fatal(err)
	}
	return limiter
}

func allowedOf[K comparable](limiter *userspace.Limiter[K], now time.Time, key K, requests int) (allowed int) {
	for range requests {
		if limiter.AllowN(now, key, 1) {
			allowed++
		}
	}
	return allowed
}

func TestLimiterAtTheEdgeOfAWindow(t *testing.T) {
	for keys, want := range map[string]int{
		"algorithm=fixed-window": 200, "algorithm=sliding-window": 0, "algorithm=sliding-window slots=5": 1,
		"burst=200": 21, "algorithm=leaky-bucket burst=200": 21,
	} {
		// Where the clock started makes no difference.
		for _, start := range []time.Time{{}, time.Unix(-5, 3), time.Now(), time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)} {
			limiter := newLimiter[string](t, "rate=200/s "+keys, userspace.MaxKeys(1))
			early := allowedOf(limiter, start, "a", 1) + allowedOf(limiter, start.Add(900*time.Millisecond), "a", 199)
			if got := allowedOf(limiter, start.Add(time.Second), "a", 200); early != 200 || got != want {
				t.Errorf("%s from %v: allowed %d and %d, want 200 and %d", keys, start, early, got, want)
			}
		}
	}
}

func TestLimiterAgreesWithTheEngine(t *testing.T) {
	for _, algorithm := range limiterAlgorithms {
		keys := "rate=70001B/s " + algorithm
		limiter := newLimiter[byte](t, keys)
		engine, err := userspace.New(&policer.Policy{Rules: []policer.Rule{limiterRule(t, keys)}})
		if err != nil {
			t.Fatal(err)
		}
		random, now, answers := rand.New(rand.NewPCG(3, 4)), time.Unix(1e9, 0), map[bool]int{}
		for i := range 20_000 {
			source, size := byte(random.IntN(3)), 100+random.IntN(9000)
			now = now.Add(time.Duration(random.IntN(3)) * 10 * time.Millisecond)
			if random.IntN(500) == 0 {
				now = now.Add(time.Duration(random.IntN(3e9)))
			}
			header := []byte{0: 0x45, 9: 1, 15: source, 19: 0}
			decision, _ := engine.Judge(policer.Packet{Time: now, Data: header, Length: size, Link: policer.LinkIP})
			allowed := limiter.AllowN(now, source, size)
			answers[allowed]++
			if allowed != decision.Forwarded() {
				t.Fatalf("%s, request %d: allowed %v, but the engine says %v", algorithm, i, allowed, decision.Verdict)
			}
		}
		if answers[true] < 1000 || answers[false] < 1000 {
			t.Errorf("%s: the traffic is one-sided: %v", algorithm, answers)
		}
	}
}

func TestLimiterOddRequests(t *testing.T) {
	limiter, now := newLimiter[string](t, "rate=1/s burst=2"), time.Unix(100, 0)
	for i, c := range []struct {
		after time.Duration
		n     int
		want  bool
	}{
		{0, 3, false}, {0, math.MaxInt, false}, {0, -1, false}, {0, 1, true},
		{-time.Hour, 1, true}, {-time.Hour, 1, false}, {0, 0, true},
		{time.Second - 1, 1, false}, {time.Second, 1, true}, {math.MaxInt64, 2, true}, {math.MaxInt64, 1, false},
	} {
		if got := limiter.AllowN(now.Add(c.after), "", c.n); got != c.want {
			t.Errorf("request %d, for %d after %v: got %v", i, c.n, c.after, got)
		}
	}
}

func TestNewLimiterRefusesWhatItCannotEnforce(t *testing.T) {
	for keys, maxKeys := range map[string]int{"": 1, "rate=1/s slots=4": 1, "rate=1/s": -1, "rate=2/s": 1 << 25} {
		_, err := userspace.NewLimiter[int](limiterRule(t, keys).Limit, userspace.MaxKeys(maxKeys))
		if !errors.Is(err, policer.ErrInvalid) {
			t.Errorf("%q with %d keys: got %v", keys, maxKeys, err)
		}
	}
}

func TestLimiterHoldsAHeavyKeyThroughAFlood(t *testing.T) {
	for _, algorithm := range limiterAlgorithms {
		// The heavy key offers ten times its rate for ten seconds, among 100,000 others.
		flooded, alone := newLimiter[int](t, "rate=10/s "+algorithm, userspace.MaxKeys(128)), newLimiter[int](t, "rate=10/s "+algorithm)
		for i := range 100_000 {
			now := time.Unix(0, int64(i)*1e5)
			if i%100 == 0 && flooded.AllowN(now, -1, 1) != alone.AllowN(now, -1, 1) {
				t.Fatalf("%s: the flood changed an answer at %v", algorithm, now)
			}
			if !flooded.AllowN(now, i, 1) && i >= 1000 {
				t.Fatalf("%s: new key %d was refused", algorithm, i)
			}
		}
	}
}

func TestLimiterRemembersMaxKeys(t *testing.T) {
	const keys = 65_536
	limiter, allowed := newLimiter[int](t, "rate=1/day burst=1"), 0
	for i := range 2 * keys {
		allowed += allowedOf(limiter, time.Time{}, i%keys, 1)
	}
	// One set too full can forget each of its keys in turn, when they come round in order.
	if allowed < keys || allowed > keys+keys/100 {
		t.Errorf("allowed %d requests of %d keys", allowed, keys)
	}
}

func TestLimiterUnderARace(t *testing.T) {
	for _, keys := range []string{
		"rate=1/day burst=50", "rate=50/day algorithm=fixed-window", "rate=50/day algorithm=sliding-window slots=2",
	} {
		limiter := newLimiter[int](t, keys)
		var allowed atomic.Int64
		var racers sync.WaitGroup
		for range 4 {
			racers.Go(func() {
				for i := range 200 * 40 {
					if limiter.Allow(i / 40) {
						allowed.Add(1)
					}
				}
			})
		}
		racers.Wait()
		if allowed.Load() != 200*50 {
			t.Errorf("%s: allowed %d, want %d", keys, allowed.Load(), 200*50)
		}
	}
}

func TestLimiterDoesNotAllocate(t *testing.T) {
	type key struct {
		user string
		n    int
	}
	for _, algorithm := range limiterAlgorithms {
		limiter, n := newLimiter[key](t, "rate=1000Mpps "+algorithm, userspace.MaxKeys(16)), 0
		ctx := t.Context()
		if allocations := testing.AllocsPerRun(1000, func() {
			n++
			limiter.Allow(key{"a", n})
			limiter.AllowN(time.Now(), key{"b", n}, 2)
			_ = limiter.Wait(ctx, key{"c", n}, 1)
		}); allocations != 0 {
			t.Errorf("%s: %v allocations", algorithm, allocations)
		}
	}
}

func TestLimiterHoldsASteadyKeyThroughAFloodOfBursts(t *testing.T) {
	const maxKeys, floodPerSecond = 1024, 1_000_000 * 1024 / 65536
	rate, _ := policer.ParseRate("10/min")
	for _, requestsEach := range []int{1, 2, 5, 40} {
		l, err := userspace.NewLimiter[int](policer.Limit{Rate: rate}, userspace.MaxKeys(maxKeys))
		if err != nil {
			t.Fatal(err)
		}
		// The hash is random, so one key's luck is evened out over twenty.
		const steadyKeys = 20
		allowed, start := 0, 3*maxKeys*requestsEach
		for i := range start + 5*floodPerSecond {
			now := time.Unix(0, 0).Add(time.Duration(i) * time.Second / floodPerSecond)
			if key := i % (floodPerSecond / 20); i >= start && key < steadyKeys && l.AllowN(now, -1-key, 1) {
				allowed++
			}
			l.AllowN(now, i/requestsEach, 1)
		}
		if allowed > 15*steadyKeys {
			t.Errorf("with %d requests from each new key, the steady ones got %d of 100 each", requestsEach, allowed/steadyKeys)
		}
	}
}
