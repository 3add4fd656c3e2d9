//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

const (
	readingInterval = 250 * time.Millisecond
	// settleTime lets the largest default burst, nftables' whole second, run out.
	settleTime = 2 * time.Second
)

// A delivery is one flow through one limiter, on a link of its own.
type delivery struct {
	limiter  limiter
	traffic  traffic
	rateMbit int

	readings []reading
	// pressed says that the sender asked for more than the rate.
	pressed bool
}

// A reading is the IP bytes that had arrived by some time after the start.
type reading struct {
	at    time.Duration
	bytes float64
}

// deliver sets all of the deliveries up, and then runs them side by side.
func deliver(duration time.Duration, deliveries ...*delivery) error {
	pairs := make([]*testnet.Pair, len(deliveries))
	for i, d := range deliveries {
		pair, err := testnet.NewPair(testnet.Options{})
		if err != nil {
			return err
		}
		defer pair.Close()
		if err := d.limiter.install(pair, d.rateMbit); err != nil {
			return err
		}
		pairs[i] = pair
	}
	var running sync.WaitGroup
	errs := make([]error, len(deliveries))
	for i, d := range deliveries {
		running.Go(func() {
			if err := d.run(pairs[i], duration); err != nil {
				errs[i] = fmt.Errorf("%s, %s at %d Mbit/s: %w", d.limiter.name, d.traffic, d.rateMbit, err)
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

func (d *delivery) run(pair *testnet.Pair, duration time.Duration) error {
	from, to := &pair.Peer, &pair.Host
	if d.limiter.direction == loader.Egress {
		from, to = to, from
	}
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), duration)
	defer cancel()
	offered := make(chan error)
	go func() {
		var err error
		d.pressed, err = d.traffic.offer(ctx, from, to, d.rateMbit)
		offered <- err
	}()
	err := to.Do(func() error {
		for at := readingInterval; at <= duration; at += readingInterval {
			time.Sleep(at - time.Since(start))
			bytes, err := receivedBytes()
			if err != nil {
				return err
			}
			d.readings = append(d.readings, reading{time.Since(start), bytes})
		}
		return nil
	})
	if err := errors.Join(err, <-offered); err != nil {
		return err
	}
	return d.checkPoliced()
}

// receivedBytes asks the IP layer of this thread's namespace, so that no policer marks its own
// work. The kernel counts an aggregate's headers once, and its segments among the ECN counters.
func receivedBytes() (float64, error) {
	thread, err := procfs.NewProc(unix.Gettid())
	if err != nil {
		return 0, err
	}
	extended, err := thread.Netstat()
	if err != nil {
		return 0, err
	}
	basic, err := thread.Snmp()
	if err != nil {
		return 0, err
	}
	return *extended.InOctets + tcpHeaderBytes*max(0, *extended.InNoECTPkts-*basic.InReceives), nil
}

// checkPoliced catches a limiter that is not in the path, or that lets nothing through.
func (d *delivery) checkPoliced() error {
	last := d.readings[len(d.readings)-1]
	if most := 1.1 * bytesPerSecond(d.rateMbit) * (last.at + time.Second).Seconds(); last.bytes == 0 || last.bytes > most {
		return fmt.Errorf("it did not police: %.0f bytes arrived in %v", last.bytes, last.at)
	}
	return nil
}

// readingAt returns the one that was due at that time.
func (d *delivery) readingAt(at time.Duration) reading { return d.readings[at/readingInterval-1] }

func (d *delivery) percentOfRate(from, to reading) float64 {
	return 100 * (to.bytes - from.bytes) / (to.at - from.at).Seconds() / bytesPerSecond(d.rateMbit)
}

func (d *delivery) settledPercent() float64 {
	return d.percentOfRate(d.readingAt(settleTime), d.readings[len(d.readings)-1])
}

func (d *delivery) overshootPercent() float64 {
	return d.percentOfRate(reading{}, d.readingAt(time.Second)) - 100
}

// aggregatesOverAllowance returns how far the flow ever got past weir's burst + rate x time.
func (d *delivery) aggregatesOverAllowance() float64 {
	most := math.Inf(-1)
	for _, r := range d.readings {
		most = max(most, r.bytes-defaultBurstBytes(d.rateMbit)-bytesPerSecond(d.rateMbit)*r.at.Seconds())
	}
	return most / aggregateBytes
}
