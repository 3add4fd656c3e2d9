//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

const burstTotalMbit = 50

// measureTotalBurst weighs what a total's burst does to a shallow buffer against what TCP needs of it.
func measureTotalBurst(b *bench) error {
	bursts := size(b, []string{"20ms", "50ms", "100ms", "150ms", "250ms"}, []string{"20ms"})
	streams := []customer{{cubic, 1, nearRoundTrip, 0}, {cubic, 1, farRoundTrip, 0}}
	var contests []*contest
	for _, burst := range bursts {
		for _, stream := range streams {
			d := weirDivider(burst, "{name: link, per: src, total: %dmbit, total-burst: "+burst+"}")
			contests = append(contests, &contest{divider: d, totalMbit: burstTotalMbit, customers: []customer{stream}})
		}
	}
	if err := holdContests(size(b, 5*time.Second, 0), size(b, 25*time.Second, time.Second), contests...); err != nil {
		return err
	}
	table := figures.NewTable(1, "total-burst", "buffer drops, %", "of a call, %", "longest queue, ms", streams[0].String(), streams[1].String())
	for i, burst := range bursts {
		radio, err := simulateRushes(burst, size(b, 20*time.Second, 2*time.Second))
		if err != nil {
			return err
		}
		table.Add(burst, fixed(radio.all.percent(), 2), fixed(radio.call.percent(), 2), fixed(1000*radio.longest.Seconds(), 0),
			fixed(contests[2*i].usedPercent(), 1), fixed(contests[2*i+1].usedPercent(), 1))
		if i == 0 {
			b.atMost("a total-burst that fits the buffer: % dropped there", radio.all.percent(), 0)
		}
	}
	b.show(fmt.Sprintf("A total of %d Mbit/s: simulated rushes into a buffer of 500 kB, and the %% that one real stream uses", burstTotalMbit), table)
	return nil
}

// A shallowLink carries a twentieth more than the total, behind a buffer that drops what does not fit.
type shallowLink struct {
	emptyAt, longest time.Duration
	all, call        drops
}

type drops struct{ packets, dropped int }

func (d *drops) add(isDropped bool) {
	d.packets++
	if isDropped {
		d.dropped++
	}
}

func (d *drops) percent() float64 { return 100 * float64(d.dropped) / float64(d.packets) }

func (l *shallowLink) take(now time.Duration, isCall bool) {
	const bufferBytes = 500_000
	timeFor := func(bytes float64) time.Duration {
		return time.Duration(bytes / (1.05 * bytesPerSecond(burstTotalMbit)) * float64(time.Second))
	}
	queue := max(l.emptyAt-now, 0) + timeFor(mtuBytes)
	isDropped := queue > timeFor(bufferBytes)
	if !isDropped {
		l.emptyAt, l.longest = now+queue, max(l.longest, queue)
	}
	l.all.add(isDropped)
	if isCall {
		l.call.add(isDropped)
	}
}

// simulateRushes has ten flows offer three times the total for one second in every two, beside a call.
func simulateRushes(burst string, length time.Duration) (*shallowLink, error) {
	policy, err := policer.Parse(fmt.Appendf(nil, "rules: [{name: link, per: src, total: %dmbit, total-burst: %s}]", burstTotalMbit, burst))
	if err != nil {
		return nil, err
	}
	engine, err := userspace.New(policy)
	if err != nil {
		return nil, err
	}
	frame, sourceOffset, err := workload{}.frame(make(net.HardwareAddr, 6))
	if err != nil {
		return nil, err
	}
	const ethernetBytes, lengthOffset, rushingFlows, callEvery = 14, 2, 10, 251
	binary.BigEndian.PutUint16(frame[ethernetBytes+lengthOffset:], mtuBytes)
	step := time.Duration(mtuBytes / (3 * bytesPerSecond(burstTotalMbit)) * float64(time.Second))
	link := new(shallowLink)
	for i := range int(length / step) {
		now, isCall := time.Duration(i)*step, i%callEvery == 0
		switch {
		case isCall:
			frame[sourceOffset+3] = rushingFlows
		case now/time.Second%2 == 0:
			frame[sourceOffset+3] = byte(i % rushingFlows)
		default:
			continue
		}
		d, err := engine.Judge(policer.Packet{Time: time.Unix(1, 0).Add(now), Data: frame, Length: ethernetBytes + mtuBytes})
		if err != nil {
			return nil, err
		}
		if d.Forwarded() {
			link.take(now, isCall)
		}
	}
	return link, nil
}
