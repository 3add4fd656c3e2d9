package conformance

import (
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

// A twoRateMarker is the colour-blind marker of RFC 2698 for packets, at 10 and 20 a second with
// bursts of 4 and 2. Its buckets hold time: a token is 100 ms of one, and 50 ms of the other.
type twoRateMarker struct{ committed, peak, last time.Duration }

func (m *twoRateMarker) colour(at time.Duration) string {
	m.committed, m.peak, m.last = min(m.committed+at-m.last, 400*ms), min(m.peak+at-m.last, 100*ms), at
	if m.peak < 50*ms {
		return "red"
	}
	if m.peak -= 50 * ms; m.committed < 100*ms {
		return "yellow"
	}
	m.committed -= 100 * ms
	return "green"
}

func colourOf(d policer.Decision) string {
	if d.Verdict == policer.Drop {
		return "red"
	}
	return map[uint8]string{10 << 2: "green", 12 << 2: "yellow", 14 << 2: "red"}[d.TOS]
}

// A red packet that is only marked uses up committed tokens, which RFC 2698 leaves alone.
func TestTwoRulesEqualRFC2698OnlyWhileRedIsDropped(t *testing.T) {
	for red, wantEqual := range map[string]bool{"drop": true, "dscp=af13": false} {
		t.Run(red, func(t *testing.T) {
			p := rules(t, "per: all, rate: 10/s, burst: 4, conform: dscp=af11, action: dscp=af12", "per: all, rate: 20/s, burst: 2, action: "+red)
			onEveryEngine(t, p, func(t *testing.T, s *subject) {
				d, reference := newDraw(0, 2698), twoRateMarker{committed: 400 * ms, peak: 100 * ms}
				differ, colours := 0, map[string]bool{}
				for range scaled(1000, 200) {
					d.now += d.duration(ms, 400*ms)
					want := reference.colour(d.now)
					if colours[want] = true; colourOf(s.send(frame{at: d.now})) != want {
						differ++
					}
				}
				equal(t, "colours", len(colours), 3)
				equal(t, "every colour is that of RFC 2698", differ == 0, wantEqual)
			})
		})
	}
}
