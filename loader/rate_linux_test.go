package loader

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testnet"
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

// unclaimed returns the time for which a sender that was kept off the CPU left a full bucket unused.
func unclaimed(times []time.Duration, fillTime time.Duration) (total time.Duration) {
	for i := 1; i < len(times); i++ {
		total += max(0, times[i]-times[i-1]-fillTime)
	}
	return total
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
		least := due - 1000*unclaimed(heavySent.Times, 50*time.Millisecond).Seconds()
		most := 100 + 1000*heavySent.Elapsed.Seconds()
		r.Logf("heavy: %d offered in %v, %d arrived, %.0f due (%+.2f%%); light: %d offered, %d arrived",
			heavySent.Packets, heavySent.Elapsed, heavyGot, due, 100*(float64(heavyGot)/due-1), lightSent.Packets, lightGot)
		if n := float64(heavyGot); n < 0.98*math.Min(least, float64(heavySent.Packets)) || n > 1.02*most {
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
