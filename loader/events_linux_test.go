package loader

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

const penalizing = "name: strict, match: {dport: 9}, per: src, rate: 1/day, burst: 1, penalty: 1h, penalty-after: 1, max-flows: 4096"

// A subscriber has the events of one call of Events.
type subscriber struct {
	*rig
	events chan Event
	ended  chan error
}

// listen uses a handle of its own, as another process would.
func (r *rig) listen() subscriber {
	s := subscriber{r, make(chan Event, 10_000), make(chan error, 1)}
	a, started := r.open(testnet.Device), make(chan struct{})
	go func() {
		s.ended <- a.EventsWith(r.Context(), EventOptions{Started: func() { close(started) }}, func(e Event) error {
			s.events <- e
			return nil
		})
	}()
	select {
	case <-started:
	case err := <-s.ended:
		r.Fatal(err)
	}
	return s
}

func (s subscriber) next() Event {
	s.Helper()
	select {
	case e := <-s.events:
		return e
	case <-time.After(time.Minute):
		s.Fatal("no event came")
		return Event{}
	}
}

// expect takes the next event, and compares the words in its fields.
func (s subscriber) expect(want string) Event {
	s.Helper()
	e := s.next()
	got := fmt.Sprintln(e.Kind, e.Rule, e.Flow, e.Pool, e.Owner, e.Cause, e.Change)
	if e.Ended != "" {
		got += "ended " + e.Ended
	}
	equal(s.rig, "event", strings.Join(strings.Fields(got), " "), want)
	return e
}

func TestEachListenerGetsEveryPenaltyThroughAChange(t *testing.T) {
	each(t, fewerIfShort(atEgress, atXDP), testnet.Options{IPv6: true}, func(r *rig) {
		a := r.attach(tenEach)
		program := r.programID(a)
		listeners := []subscriber{r.listen(), r.listen()}
		equal(r, "program", r.programID(a), program)
		r.attach(penalizing+", overrides: [{flow: 10.1.1.0/24, group: a b}, {flow: 10.1.0.2, burst: 2}]",
			"name: long, match: {dport: 10}, per: [src, dport], rate: 1/day, burst: 1, penalty: 1h, penalty-after: 1, max-flows: 64",
			"name: whole, match: {dport: 11}, per: all, rate: 1/day, burst: 1, penalty: 1h, penalty-after: 1")
		for _, l := range listeners {
			l.expect("change attach")
		}
		for _, c := range []struct {
			source string
			port   uint16
			want   string
		}{
			{"10.1.0.1", 9, "strict src=10.1.0.1"}, {"10.1.0.2", 9, "strict src=10.1.0.2"}, {"10.1.1.7", 9, "strict group=a b"},
			{"fd00::5", 10, "long src=fd00::/64,dport=10"}, {"10.1.0.1", 11, "whole all"},
		} {
			r.check(r.sender(c.source, c.port).Send(5))
			for _, l := range listeners {
				e := l.expect("penalty " + c.want)
				equal(r, "place", fmt.Sprint(e.Interface, e.Direction), fmt.Sprint(testnet.Device, r.direction))
				equal(r, "length", e.Until.Sub(e.Time), time.Hour)
				equal(r, "recent", time.Since(e.Time).Abs() < 10*time.Minute, true)
			}
		}
		r.check(a.Detach())
		for _, l := range listeners {
			l.expect("detach")
			r.is(<-l.ended, ErrNotAttached)
		}
	})
}

func TestFloodsOfEventsAreSampledAndAddUp(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach(penalizing)
		r.through("10.2.0.1", 2)
		l := r.listen()
		const flood = 1000
		bans, senders := make([]policer.Ban, flood), make([]*testnet.Sender, flood)
		for i := range flood {
			bans[i].Prefix = netip.MustParsePrefix(fmt.Sprintf("10.3.%d.%d/32", i/250, i%250))
			senders[i] = r.sender(fmt.Sprintf("10.1.%d.%d", i/250, i%250+1), 9)
		}
		addsUp := func(kind EventKind) {
			var told, lost uint64
			for told+lost < flood {
				e := l.next()
				lost += e.Lost
				if e.Kind == kind {
					told++
				}
			}
			if told+lost != flood || told < 100 || lost == 0 && !testing.Short() {
				r.Errorf("%s: told of %d and lost %d, of %d", kind, told, lost, flood)
			}
		}
		for _, sender := range senders {
			r.check(sender.Send(2))
		}
		addsUp(EventPenalty)
		r.check(a.Ban(bans...))
		addsUp(EventBan)
	})
}

func TestChangesAreAnnounced(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a, ctx := r.attach(tenEach), context.Background()
		l := r.listen()
		until := time.Now().Add(time.Hour).Truncate(time.Second)
		ban := policer.Change{Op: policer.OpBan, Owner: "jail", Prefix: netip.MustParsePrefix("10.9.0.0/16"), Dst: true, Until: until}
		burst := policer.Change{Op: policer.OpSet, Rule: "ten", Keys: map[string]string{"burst": "20"}}
		unmatched := policer.Change{Op: policer.OpUnset, Flow: "10.8.0.1"}
		_, err := a.ApplyWith(ctx, ApplyOptions{SkipUnmatched: true}, ban, unmatched, burst)
		r.check(err)
		equal(r, "until", l.expect("ban dst=10.9.0.0/16 jail").Until.Equal(until), true)
		l.expect("change ten cli set ten --burst 20")

		// Neither a refused change nor a reload of the same file is an event.
		r.refused(a.Apply(ctx, policer.Change{Op: policer.OpSet, Rule: "ten", Keys: map[string]string{"rate": "soon"}}), "soon")
		r.check(a.Reload(ctx, policyOf(tenEach), Options{}))
		r.check(a.Reload(ctx, policyOf(strings.Replace(tenEach, "10", "30", 1)), Options{}))
		l.expect("change reload")
		l.expect("change ten cli reload ended set ten --burst 20 --owner cli")

		_, err = a.ApplyWith(ctx, ApplyOptions{ConfirmWithin: time.Hour}, burst)
		r.check(err)
		r.check(a.Undo(ctx))
		l.expect("change ten cli set ten --burst 20")
		l.expect("change undo")

		_, err = a.Revert(ctx, "jail")
		r.check(err)
		l.expect("unban dst=10.9.0.0/16 jail")

		_, err = a.ApplyWith(ctx, ApplyOptions{ConfirmWithin: time.Minute}, ban)
		r.check(err)
		_, err = a.Confirm(ctx)
		r.check(err)
		equal(r, "ends early", l.expect("ban dst=10.9.0.0/16 jail").Until.Before(until), true)
		equal(r, "until", l.expect("ban dst=10.9.0.0/16 confirm").Until.Equal(until), true)

		var sources []string
		for i := range 2000 {
			sources = append(sources, fmt.Sprintf("10.7.%d.%d", i/100, i%100*2))
		}
		r.check(a.Apply(ctx, policer.Change{Op: policer.OpSet, Rule: "ten", Keys: map[string]string{"src": strings.Join(sources, ",")}}))
		l.expect("change ten cli ...")
	})
}

func TestListeningOutlastsItsInterfaceAmongOthers(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.addWire("second")
		a := r.together(tenEach, testnet.Device)
		l := r.listen()
		r.check(a.Join("second"))
		r.check(a.Detach())
		r.check(r.open("second").Ban(policer.Ban{Prefix: netip.MustParsePrefix("10.9.0.1/32")}))
		l.expect("ban src=10.9.0.1 cli")
		r.check(r.open("second").Detach())
		l.expect("detach")
	})
}

func TestConditionsBeginUnderTraffic(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.attach("name: gate, match: {dport: 9}, per: src, rate: 1000/s, new-flows: 1/min, max-flows: 64",
			"name: shared, match: {dport: 10}, per: src, max-flows: 64, total: 10000/s, pools: [{name: tight, total: 1/min}, "+
				"{name: roomy, total: 5000/s}], "+
				"overrides: [{flow: 10.1.0.1, pool: tight}, {flow: 10.1.0.2, pool: roomy, rate: 1/min, burst: 1}]")
		l := r.listen()
		for i := range 20 {
			r.through(fmt.Sprint("10.2.0.", i+1), 1)
		}
		// Excess over a flow's own rate fills no total.
		r.check(r.sender("10.1.0.2", 10).Send(20))
		r.check(r.sender("10.1.0.1", 10).Send(200))
		inAnyOrder := func(count int) string {
			var got []string
			for range count {
				e := l.next()
				got = append(got, strings.TrimSpace(fmt.Sprintln(e.Kind, e.Rule, e.Pool)))
			}
			slices.Sort(got)
			return strings.Join(got, ", ")
		}
		equal(r, "begun", inAnyOrder(2), "new_flows_begin gate, total_full_begin shared tight")
		r.attach(tenEach)
		equal(r, "ended with their rules", inAnyOrder(3), "change, new_flows_end gate, total_full_end shared tight")
	})
}

func TestConditionsDoNotFlap(t *testing.T) {
	var c conditions
	var got []string
	excess := uint64(100)
	for second, rise := range "xx.x....x......x" {
		if rise == 'x' {
			excess++
		}
		for _, e := range c.update([]datapath.Pressure{{Rule: "r", Excess: excess, IsUsedUp: true}}, time.Unix(int64(second), 0)) {
			got = append(got, fmt.Sprint(second, " ", e.Kind))
		}
	}
	if want := "[1 new_flows_begin 13 new_flows_end 15 new_flows_begin]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestATotalIsFullEvenIfEachReadingFallsBetweenBursts(t *testing.T) {
	for passed, want := range map[uint64]int{1000: 1, 950: 1, 500: 0} {
		var c conditions
		var got []Event
		for second := range uint64(3) {
			p := datapath.Pressure{Rule: "r", IsTotal: true, Excess: second, Passed: second * passed, TotalPerSecond: 1000}
			got = append(got, c.update([]datapath.Pressure{p}, time.Unix(int64(second), 0))...)
		}
		if len(got) != want {
			t.Errorf("with %d of 1000 passed a second: got %v, want %d events", passed, got, want)
		}
	}
}
