//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/weir/weir/internal/display"
	"github.com/weir/weir/internal/trial"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

// pcapBufferBytes is as large as weir's own. Left alone, pcapgo would read 4 kB at a time.
const pcapBufferBytes = 128 << 10

// A benchCapture is a pcap of udpTraffic, in the page cache.
type benchCapture struct {
	*os.File
	sources, packets int
}

func measureReplay(b *bench) error {
	packets := size(b, 10_000_000, 50_000)
	times := display.NewTable(1, "reader", "sources", "ns a packet", "/ReadPacketData", "/ZeroCopyReadPacketData")
	memory := display.NewTable(0, "sources", "a tenth of the file", "all of it")
	for _, sources := range size(b, []int{1 << 10, defaultMaxFlows}, []int{256}) {
		c, err := newBenchCapture(sources, packets)
		if err != nil {
			return err
		}
		if err := errors.Join(c.measureTime(b, times), c.measureMemory(b, memory), c.Close()); err != nil {
			return err
		}
	}
	b.show("A pcap of "+display.Counted(uint64(packets), "packet")+" of 60 bytes, from the page cache", times)
	b.say("The target is against ReadPacketData, which is what gopacket's PacketSource calls.\n" +
		"ZeroCopyReadPacketData spares it an allocation a packet. Neither parses a header.")
	b.show("All that weir replay allocates, its table included", memory)
	return nil
}

func newBenchCapture(sources, packets int) (*benchCapture, error) {
	file, err := os.CreateTemp("", "weirbench-*.pcap")
	if err != nil {
		return nil, err
	}
	// Without a name, the file goes with the process however that ends.
	err = os.Remove(file.Name())
	buffer := bufio.NewWriterSize(file, pcapBufferBytes)
	out, traffic := pcapgo.NewWriter(buffer), newUDPTraffic(sources)
	err = errors.Join(err, out.WriteFileHeader(65535, layers.LinkTypeEthernet))
	for i := 0; i < packets && err == nil; i++ {
		p := traffic.next()
		err = out.WritePacket(gopacket.CaptureInfo{Timestamp: p.Time, CaptureLength: len(p.Data), Length: len(p.Data)}, p.Data)
	}
	if err == nil {
		err = buffer.Flush()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &benchCapture{file, sources, packets}, nil
}

// first returns the capture's first packets as a pcap.
func (c *benchCapture) first(packets int) io.Reader {
	const headerBytes, recordBytes = 24, 16 + 60
	return io.NewSectionReader(c.File, 0, headerBytes+recordBytes*int64(packets))
}

func (c *benchCapture) measureTime(b *bench, table *display.Table) error {
	timed := func(read func(packets int) error) sampler {
		return func() (float64, error) {
			start := time.Now()
			err := read(c.packets)
			return float64(time.Since(start)) / float64(c.packets), err
		}
	}
	costs, err := interleave(size(b, 5, 1),
		timed(c.readWith((*pcapgo.Reader).ReadPacketData)), timed(c.readWith((*pcapgo.Reader).ZeroCopyReadPacketData)),
		timed(c.replayAsLibrary), timed(c.replayAsCommand))
	if err != nil {
		return err
	}
	for i, name := range []string{"pcapgo ReadPacketData", "pcapgo ZeroCopyReadPacketData", "replay.Run", "weir replay"} {
		ratio := costs[i].times(costs[0])
		table.Add(name, display.Count(uint64(c.sources)), fixed(costs[i].median(), 0), fixed(ratio, 2), fixed(costs[i].times(costs[1]), 2))
		if i >= 2 {
			b.atMost(fmt.Sprintf("%s, %s: time against pcapgo's ReadPacketData", name, display.Counted(uint64(c.sources), "source")), ratio, 2)
		}
	}
	return nil
}

func (c *benchCapture) measureMemory(b *bench, table *display.Table) error {
	var errTenth, errAll error
	_, tenth := allocated(func() { errTenth = c.replayAsCommand(c.packets / 10) })
	_, all := allocated(func() { errAll = c.replayAsCommand(c.packets) })
	table.Add(display.Count(uint64(c.sources)), display.Bytes(tenth), display.Bytes(all))
	b.atMost(fmt.Sprintf("weir replay, %s: memory for ten times the packets", display.Counted(uint64(c.sources), "source")),
		float64(all)/float64(tenth), 1.05)
	return errors.Join(errTenth, errAll)
}

func (c *benchCapture) readWith(next func(*pcapgo.Reader) ([]byte, gopacket.CaptureInfo, error)) func(packets int) error {
	return func(packets int) error {
		reader, err := pcapgo.NewReader(bufio.NewReaderSize(c.first(packets), pcapBufferBytes))
		for i := 0; i < packets && err == nil; i++ {
			_, _, err = next(reader)
		}
		return err
	}
}

func (c *benchCapture) replayAsLibrary(packets int) error {
	policy, err := halvingPolicy(c.sources)
	if err != nil {
		return err
	}
	engine, err := userspace.New(policy)
	if err != nil {
		return err
	}
	if err := replay.Run(c.first(packets), engine, nil); err != nil {
		return err
	}
	return checkPoliced(engine, packets)
}

// replayAsCommand does the work of weir replay, up to the text of its summary.
func (c *benchCapture) replayAsCommand(packets int) error {
	policy, err := halvingPolicy(c.sources)
	if err != nil {
		return err
	}
	engine, err := userspace.New(policy)
	if err != nil {
		return err
	}
	t := &trial.Trial{Policy: policy, Engine: engine}
	timeline, err := t.Open([]string{"-"}, c.first(packets))
	if err != nil {
		return err
	}
	defer timeline.Close()
	result, err := t.Run(timeline)
	if err != nil {
		return err
	}
	_ = result.Summary()
	return checkPoliced(engine, packets)
}
