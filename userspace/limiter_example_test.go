package userspace_test

import (
	"context"
	"fmt"
	"log"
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
