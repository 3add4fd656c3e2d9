package loader

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

func setKey(key, value string) func(*policer.Policy) error {
	return func(p *policer.Policy) error { return p.Rules[0].Set(key, value) }
}

func TestAnUnchangedPolicySwapsNothingAndGrantsNoBurst(t *testing.T) {
	each(t, threePoints, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		before := r.programID(a)
		equal(r, "packets through", r.through(heavy, 25), 10)
		r.attach(tenEach)
		r.check(a.Update(setKey("burst", "10")))
		equal(r, "program", r.programID(a), before)
		equal(r, "packets through afterwards", r.through(heavy, 25), 0)
	})
}

func TestAChangeKeepsFlowsAndCountersUntilAReset(t *testing.T) {
	each(t, onVeth, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		equal(r, "packets through", r.through(heavy, 25), 10)
		r.attach("name: other, match: {proto: tcp}, block: true", tenEach)
		equal(r, "packets through after the change", r.through(heavy, 5), 0)
		equal(r, "matched", r.stats(a).Rules[1].Matched, packets(30, 100))
		flow, err := policer.Rule{Per: policer.PerSrc}.ParseFlow(heavy)
		r.check(err)
		r.check(a.Reset("ten", flow))
		equal(r, "packets through after a reset", r.through(heavy, 25), 10)
		equal(r, "attachments", len(r.list()), 1)
	})
}

func TestANewRateHoldsAtOnceForAFlowThatIsSending(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		a := r.attach("name: r, per: src, rate: 100/s, burst: 20")
		s := r.sender(heavy, 9)
		r.check(s.Send(20))
		for _, rate := range []int{100, 10, 1000} {
			r.check(a.Update(setKey("rate", strconv.Itoa(rate)+"/s")))
			r.check(s.Send(100)) // This uses up what accrued while the change was made.
			before, start := r.stats(a).Passed.Packets, time.Now()
			ctx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
			sent, err := s.Pace(ctx, 2000)
			cancel()
			r.check(err)
			got := float64(r.stats(a).Passed.Packets - before)
			if least, most := 0.9*conforming(sent, rate, 20, 0)-2, float64(rate)*time.Since(start).Seconds()+20; got < least || got > most {
				r.Errorf("at %d/s %.0f packets passed, want %.0f to %.0f", rate, got, least, most)
			}
		}
	})
}

func TestAFailedChangeLeavesTheOldPolicy(t *testing.T) {
	each(t, threePoints, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		before, refusal := r.programID(a), errors.New("no")
		equal(r, "the callback's error", a.Update(func(p *policer.Policy) error {
			p.Rules = nil
			return refusal
		}), refusal)
		r.is(a.Update(func(p *policer.Policy) error {
			p.Rules[0].MaxFlows = -1
			return nil
		}), policer.ErrInvalid)

		var plan Plan
		_, err := r.tryAttach(testnet.Device, policyOf(plenty), Options{Direction: r.direction, Approve: func(p Plan) error {
			plan = p
			return refusal
		}})
		r.is(err, refusal)
		if !plan.Attached || plan.Hook != r.hook || plan.Previous.Rules[0].Name != "ten" || plan.Policy.Rules[0].Name != "plenty" {
			r.Errorf("got the plan %+v", plan)
		}

		var terabytes []string
		for i := range 256 {
			terabytes = append(terabytes, fmt.Sprintf("name: r%d, per: flow, rate: 10pps, max-flows: 16777216", i))
		}
		r.refused(r.attachError(terabytes...), "not enough memory", "max-flows")

		equal(r, "program", r.programID(a), before)
		equal(r, "packets through", r.through(heavy, 25), 10)
	})
}

func TestAnOverrideEndsByItselfAndGoesWithTheNextChange(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		flow, err := policer.Rule{Per: policer.PerSrc}.ParseFlow(heavy)
		r.check(err)
		// A slow machine may take longer to make the change than the override lasts.
		var until time.Time
		for lifetime, blocked := time.Second, false; !blocked; lifetime *= 2 {
			r.check(a.Update(func(p *policer.Policy) error {
				until = time.Now().Add(lifetime)
				p.Rules[0].Overrides = []policer.Override{{Flows: []policer.Flow{flow}, Block: true, Until: until}}
				return nil
			}))
			blocked = r.through(heavy, 5) == 0
			if !blocked && time.Now().Before(until) {
				r.Fatal("packets passed while the flow was blocked")
			}
			r.check(a.Reset(""))
		}
		time.Sleep(time.Until(until) + 10*time.Millisecond)
		equal(r, "packets through afterwards", r.through(heavy, 25), 10)
		equal(r, "overrides shown", len(r.policy(a).Rules[0].Overrides), 0)

		r.attach(tenEach)
		r.check(a.read(func(_ *device, now *running) error {
			stored, err := datapath.StoredPolicy(now.program)
			if err == nil {
				equal(r, "overrides stored", len(stored.Rules[0].Overrides), 0)
			}
			return err
		}))
	})
}

func TestAThousandChangesUnderTrafficLoseNothing(t *testing.T) {
	each(t, onVeth, testnet.Options{}, func(r *rig) {
		held := "name: ten, match: {src: " + heavy + "}, per: src, rate: 1/day, burst: 10, max-flows: 64"
		a := r.attach(plenty, held)
		ctx, stop := context.WithCancel(r.Context())
		defer stop()
		wait := r.offer(ctx, scaled(1000, 200), scaled(1000, 200))
		for i := range scaled(1000/len(onVeth), 8) {
			// The rules trade places, so their counters must follow them by name.
			r.check(a.Update(func(p *policer.Policy) error {
				p.Rules[0], p.Rules[1] = p.Rules[1], p.Rules[0]
				return p.Rules[1-i%2].Set("rate", fmt.Sprintf("%dgbit", 50+i))
			}))
		}
		stop()
		heavySent, lightSent := wait()
		got := r.arrived()
		equal(r, "packets of the held source", got[netip.MustParseAddr(heavy)], 10)
		equal(r, "packets of the free source", got[netip.MustParseAddr(light)], lightSent.Packets)

		stats, sent := r.stats(a), packets(uint64(heavySent.Packets+lightSent.Packets), 100)
		equal(r, "total", stats.Total, sent)
		equal(r, "dropped", stats.Dropped, packets(uint64(heavySent.Packets-10), 100))
		for _, rule := range stats.Rules {
			equal(r, rule.Name, rule.Matched,
				map[string]policer.Count{"plenty": sent, "ten": packets(uint64(heavySent.Packets), 100)}[rule.Name])
		}
	})
}

func TestOneHandleServesManyGoroutines(t *testing.T) {
	each(t, threePoints, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		writers := scaled(10, 3)
		errs := make([]error, writers)
		var group sync.WaitGroup
		for i := range writers {
			group.Go(func() {
				errs[i] = a.Update(func(p *policer.Policy) error {
					p.Rules = append(p.Rules, policer.Rule{Name: "r" + strconv.Itoa(i), Exempt: true})
					return nil
				})
				for range 20 {
					_, err := a.Stats()
					errs[i] = errors.Join(errs[i], err)
				}
			})
		}
		group.Wait()
		r.check(errors.Join(errs...))
		equal(r, "rules", len(r.stats(a).Rules), 1+writers)
	})
}
