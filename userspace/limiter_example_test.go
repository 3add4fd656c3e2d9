package userspace_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

func ExampleLimiter() {
	rate, err := policer.ParseRate("3/min")
	if err != nil {
		log.Fatal(err)
	}
	logins, err := userspace.NewLimiter[string](policer.Limit{Rate: rate, Algorithm: policer.SlidingWindow})
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"root", "root", "root", "root", "guest"} {
		fmt.Println(user, logins.Allow(user))
	}
	// Output:
	// root true
	// root true
	// root true
	// root false
	// guest true
}

func ExampleLimiter_AllowN() {
	rate, err := policer.ParseRate("1MB/s")
	if err != nil {
		log.Fatal(err)
	}
	type upload struct{ tenant, bucket string }
	limit := policer.Limit{Rate: rate, Burst: policer.Burst{Bytes: 500_000}}
	uploads, err := userspace.NewLimiter[upload](limit, userspace.MaxKeys(1000))
	if err != nil {
		log.Fatal(err)
	}
	key, start := upload{"t1", "logs"}, time.Now()
	fmt.Println(uploads.AllowN(start, key, 400_000))
	fmt.Println(uploads.AllowN(start, key, 400_000))
	fmt.Println(uploads.AllowN(start.Add(300*time.Millisecond), key, 400_000))
	// Output:
	// true
	// false
	// true
}

func ExampleLimiter_Wait() {
	rate, err := policer.ParseRate("100/s")
	if err != nil {
		log.Fatal(err)
	}
	pacer, err := userspace.NewLimiter[string](policer.Limit{Rate: rate, Algorithm: policer.LeakyBucket})
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	for range 4 {
		if err := pacer.Wait(context.Background(), "example.com", 1); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("10 ms apart:", time.Since(start) >= 30*time.Millisecond)
	// Output: 10 ms apart: true
}

// clientOf names an IPv6 client by its /64, since one host can use every address of that.
func clientOf(r *http.Request) netip.Prefix {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // The peers of a Unix socket share the zero Prefix.
	address := peer.Addr().Unmap()
	client, _ := address.Prefix(min(address.BitLen(), 64))
	return client
}

func limitByClient(limiter *userspace.Limiter[netip.Prefix], next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result := limiter.Check(time.Now(), clientOf(r), 1)
		w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(result.Remaining))
		if !result.Allowed {
			// The header takes whole seconds, and rounding down would invite a retry that fails.
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(result.RetryAfter.Seconds()))))
			http.Error(w, "too many requests", http.StatusTooManyRequests)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// HTTP middleware that tells a refused client when to come back.
func ExampleLimiter_Check() {
	rate, err := policer.ParseRate("2/min")
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := userspace.NewLimiter[netip.Prefix](policer.Limit{Rate: rate, Algorithm: policer.FixedWindow})
	if err != nil {
		log.Fatal(err)
	}
	handler := limitByClient(limiter, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range 3 {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Printf("%d, %s left, retry after %q\n", response.Code,
			response.Header().Get("X-RateLimit-Remaining"), response.Header().Get("Retry-After"))
	}
	// Output:
	// 200, 1 left, retry after ""
	// 200, 0 left, retry after ""
	// 429, 0 left, retry after "60"
}
