package loader

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/dev/testnet"
)

const heavy, light = "192.0.2.66", "192.0.2.7"

// offer has the heavy and the light source send side by side until the context ends.
func (r *rig) offer(ctx context.Context, heavyPPS, lightPPS int) (wait func() (heavySent, lightSent testnet.Sent)) {
	var (
		senders sync.WaitGroup
		sent    [2]testnet.Sent
		errs    [2]error
	)
	for i, s := range []*testnet.Sender{r.sender(heavy, 9), r.sender(light, 9)} {
		senders.Go(func() { sent[i], errs[i] = s.Pace(ctx, []int{heavyPPS, lightPPS}[i]) })
	}
	r.Cleanup(senders.Wait)
	return func() (testnet.Sent, testnet.Sent) {
		senders.Wait()
		r.check(errors.Join(errs[:]...))
		return sent[0], sent[1]
	}
}

// conforming returns how many of the packets a token bucket passes that starts with so many
// tokens. On a slow machine that is less than its rate, because the sender falls behind.
func conforming(sent testnet.Sent, pps, burst, tokens int) (packets float64) {
	start, bucket := time.Now(), rate.NewLimiter(rate.Limit(pps), burst)
	bucket.AllowN(start, burst-tokens)
	for _, at := range sent.Times {
		if bucket.AllowN(start.Add(at), 1) {
			packets++
		}
	}
	return packets
}

func TestAHeavySourceGetsItsRateAndALightOneLosesNothing(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		a := r.attach("name: default, per: src, rate: 1000pps, burst: 100")
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		heavySent, lightSent := r.offer(ctx, 5000, 40)()
		got := r.arrived()
		heavyGot, lightGot := got[netip.MustParseAddr(heavy)], got[netip.MustParseAddr(light)]

		due := 100 + 1000*(heavySent.Elapsed-heavySent.Times[0]).Seconds()
		least := conforming(heavySent, 1000, 100, 100)
		most := 100 + 1000*heavySent.Elapsed.Seconds()
		r.Logf("heavy: %d offered in %v, %d arrived, %.0f due (%+.2f%%); light: %d offered, %d arrived",
			heavySent.Packets, heavySent.Elapsed, heavyGot, due, 100*(float64(heavyGot)/due-1), lightSent.Packets, lightGot)
		if n := float64(heavyGot); n < 0.98*least || n > 1.02*most {
			r.Errorf("%d packets of the heavy source arrived, want %.0f to %.0f within 2%%", heavyGot, least, most)
		}
		equal(r, "packets of the light source", lightGot, lightSent.Packets)

		stats := r.stats(a)
		equal(r, "total", stats.Total, packets(uint64(heavySent.Packets+lightSent.Packets), 100))
		equal(r, "passed", stats.Passed, packets(uint64(heavyGot+lightGot), 100))
		equal(r, "dropped", stats.Dropped, packets(uint64(heavySent.Packets-heavyGot), 100))
		equal(r, "exceeded", stats.Rules[0].Exceeded, stats.Dropped)
	})
}
