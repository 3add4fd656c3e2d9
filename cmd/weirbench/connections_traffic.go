//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// A household is a contest whose first customer also has a call and a ping.
type household struct {
	contest
	call, ping           reception
	retransmittedPercent float64
}

// A reception is what became of a stream of datagrams. The delay is one way.
type reception struct{ lostPercent, medianMillis float64 }

func newHousehold(d divider, rateMbit int, heavy customer) *household {
	h := &household{contest: contest{divider: d, totalMbit: rateMbit, customers: []customer{heavy}}}
	h.beside = func(from, to *testnet.End, measure time.Duration, arrived *atomic.Uint64) error {
		const callBytes, pingBytes, pingInterval = 1250, 84, 50 * time.Millisecond
		callInterval := time.Duration(callBytes / (bytesPerSecond(rateMbit) / 10) * float64(time.Second))
		streams := []datagrams{{callBytes, callInterval, &h.call}, {pingBytes, pingInterval, &h.ping}}
		sentBefore, againBefore, errBefore := tcpSegments(from)
		err := inParallel(len(streams), func(i int) error { return streams[i].send(from, to, measure, arrived) })
		sent, again, errAfter := tcpSegments(from)
		h.retransmittedPercent = 100 * (again - againBefore) / max(sent-sentBefore+again-againBefore, 1)
		return errors.Join(errBefore, err, errAfter)
	}
	return h
}

// addRival doubles the total, and lets a flood take half of it.
func (h *household) addRival() {
	h.totalMbit *= 2
	h.customers = append(h.customers, customer{traffic: udp, floodMbit: h.totalMbit})
}

// gotPercent is of the first customer's rate or share.
func (h *household) gotPercent() float64 {
	return 100 * h.gotMbit[0] * float64(len(h.customers)) / float64(h.totalMbit)
}

func holdHouseholds(settle, measure time.Duration, all ...*household) error {
	return inParallel(len(all), func(i int) error { return holdContests(settle, measure, &all[i].contest) })
}

// tcpSegments returns how many a namespace has sent for the first time, and how many again.
func tcpSegments(at *testnet.End) (sent, again float64, err error) {
	err = at.Do(func() error {
		thread, err := procfs.NewProc(unix.Gettid())
		if err != nil {
			return err
		}
		counters, err := thread.Snmp()
		if err == nil {
			sent, again = *counters.OutSegs, *counters.RetransSegs
		}
		return err
	})
	return sent, again, err
}

// datagrams are sent at a steady pace, each with the time at which it left.
type datagrams struct {
	packetBytes int
	interval    time.Duration
	result      *reception
}

func (d datagrams) send(from, to *testnet.End, measure time.Duration, arrived *atomic.Uint64) error {
	sink, err := listenUDP(to)
	if err != nil {
		return err
	}
	defer sink.Close()
	sender, err := from.NewSender(netip.AddrPortFrom(from.Addr4, 0), netip.MustParseAddrPort(sink.LocalAddr().String()))
	if err != nil {
		return err
	}
	defer sender.Close()

	start, received := time.Now(), make(chan samples, 1)
	go func() { received <- d.receive(sink, start, arrived) }()
	sender.Payload = make([]byte, d.packetBytes-udpHeaderBytes)
	count := int(measure / d.interval)
	for i := range count {
		time.Sleep(time.Until(start.Add(time.Duration(i) * d.interval)))
		binary.BigEndian.PutUint64(sender.Payload, uint64(time.Since(start)))
		if err := sender.Send(1); err != nil {
			return err
		}
	}
	const longestDelay = 100 * time.Millisecond
	if err := sink.SetReadDeadline(time.Now().Add(longestDelay)); err != nil {
		return err
	}
	delays := <-received
	d.result.lostPercent = 100 * float64(count-len(delays)) / float64(count)
	if len(delays) > 0 {
		d.result.medianMillis = delays.median()
	}
	return nil
}

func (d datagrams) receive(sink net.Conn, start time.Time, arrived *atomic.Uint64) (delayMillis samples) {
	for payload := make([]byte, mtuBytes); ; {
		if _, err := sink.Read(payload); err != nil {
			return delayMillis
		}
		delay := time.Since(start) - time.Duration(binary.BigEndian.Uint64(payload))
		delayMillis = append(delayMillis, 1000*delay.Seconds())
		arrived.Add(uint64(d.packetBytes))
	}
}

// An upload is one cubic stream straight across a veth, in aggregates, with small requests beside it.
type upload struct {
	divider               divider
	p99Millis, gotPercent float64
}

func (u *upload) run(measure time.Duration) error {
	pair, err := testnet.NewPair(testnet.Options{})
	if err != nil {
		return err
	}
	defer pair.Close()
	if err := u.divider.install(pair, &contest{totalMbit: flowMbit}); err != nil {
		return err
	}
	client, server, err := connect(&pair.Peer, &pair.Host, string(cubic))
	if err != nil {
		return err
	}
	defer client.Close()
	defer server.Close()
	go func() { _, _ = io.Copy(server, server) }()

	ctx, stop := context.WithCancel(context.Background())
	var arrived atomic.Uint64
	sent := make(chan error)
	go func() { sent <- customer{traffic: cubic, streams: 1}.send(ctx, &pair.Peer, &pair.Host, &arrived) }()
	// The burst is no part of the rate.
	time.Sleep(measure / 10)
	arrived.Store(0)
	start := time.Now()
	millis, err := timeRequests(client, measure)
	u.gotPercent = 100 * float64(arrived.Load()) / time.Since(start).Seconds() / bytesPerSecond(flowMbit)
	stop()
	if err := errors.Join(err, <-sent); err != nil {
		return fmt.Errorf("%s: %w", u.divider.name, err)
	}
	slices.Sort(millis)
	u.p99Millis = millis[len(millis)*99/100]
	return nil
}

// timeRequests returns how long each took to come back.
func timeRequests(conn net.Conn, measure time.Duration) (millis samples, err error) {
	const requestBytes, pause = 200, 10 * time.Millisecond
	request := make([]byte, requestBytes)
	for start := time.Now(); len(millis) == 0 || time.Since(start) < measure; time.Sleep(pause) {
		asked := time.Now()
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		if _, err := io.ReadFull(conn, request); err != nil {
			return nil, err
		}
		millis = append(millis, 1000*time.Since(asked).Seconds())
	}
	return millis, nil
}
