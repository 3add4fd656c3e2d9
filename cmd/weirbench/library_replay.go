//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

// pcapBufferBytes is as large as weir's own. Left alone, pcapgo would read 4 kB at a time.
const pcapBufferBytes = 128 << 10

// A benchCapture is a pcap of udpTraffic, in the page cache.
type benchCapture struct {
	*os.File
	builtCommand
	sources, packets int
	// files names the capture, and a copy of its first tenth, by their numbers of packets.
	files map[int]string
}

func measureReplay(b *bench) error {
	packets := size(b, 10_000_000, 50_000)
	times := figures.NewTable(1, "reader", "sources", "ns a packet", "/ReadPacketData", "/ZeroCopyReadPacketData")
	memory := figures.NewTable(0, "sources", "a tenth of the file", "all of it")
	command, err := buildCommand()
	if err != nil {
		return err
	}
	defer command.remove()
	for _, sources := range size(b, []int{1 << 10, defaultMaxFlows}, []int{256}) {
		c, err := newBenchCapture(command, sources, packets)
		if err != nil {
			return err
		}
		if err := errors.Join(c.measureTime(b, times), c.measureMemory(b, memory), c.Close()); err != nil {
			return err
		}
	}
	b.show("A pcap of "+figures.Counted(uint64(packets), "packet")+" of 60 bytes, from the page cache", times)
	b.say("The target is against ReadPacketData, which is what gopacket's PacketSource calls.\n" +
		"ZeroCopyReadPacketData spares it an allocation a packet. Neither parses a header.")
	b.show("The peak memory of weir replay, its table included", memory)
	return nil
}

func newBenchCapture(command builtCommand, sources, packets int) (*benchCapture, error) {
	file, err := os.Create(filepath.Join(command.dir, "all.pcap"))
	if err != nil {
		return nil, err
	}
	buffer := bufio.NewWriterSize(file, pcapBufferBytes)
	out, traffic := pcapgo.NewWriter(buffer), newUDPTraffic(sources)
	err = out.WriteFileHeader(65535, layers.LinkTypeEthernet)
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
	c := &benchCapture{file, command, sources, packets, map[int]string{packets: "all.pcap", packets / 10: "tenth.pcap"}}
	tenth, err := io.ReadAll(c.first(packets / 10))
	return c, errors.Join(err, os.WriteFile(filepath.Join(command.dir, "tenth.pcap"), tenth, 0o600))
}

// first returns the capture's first packets as a pcap.
func (c *benchCapture) first(packets int) io.Reader {
	const headerBytes, recordBytes = 24, 16 + 60
	return io.NewSectionReader(c.File, 0, headerBytes+recordBytes*int64(packets))
}

func (c *benchCapture) measureTime(b *bench, table *figures.Table) error {
	timed := func(read func(packets int) error) sampler {
		return func() (float64, error) {
			start := time.Now()
			err := read(c.packets)
			return float64(time.Since(start)) / float64(c.packets), err
		}
	}
	costs, err := interleave(size(b, 5, 1),
		timed(c.readWith((*pcapgo.Reader).ReadPacketData)), timed(c.readWith((*pcapgo.Reader).ZeroCopyReadPacketData)),
		timed(c.replayAsLibrary), func() (float64, error) {
			cost, err := c.replayAsCommand(c.packets)
			return float64(cost.elapsed) / float64(c.packets), err
		})
	if err != nil {
		return err
	}
	for i, name := range []string{"pcapgo ReadPacketData", "pcapgo ZeroCopyReadPacketData", "replay.Run", "weir replay"} {
		ratio := costs[i].times(costs[0])
		table.Add(name, figures.Count(uint64(c.sources)), fixed(costs[i].median(), 0), fixed(ratio, 2), fixed(costs[i].times(costs[1]), 2))
		if i >= 2 {
			b.atMost(fmt.Sprintf("%s, %s: time against pcapgo's ReadPacketData", name, figures.Counted(uint64(c.sources), "source")), ratio, 2)
		}
	}
	return nil
}

func (c *benchCapture) measureMemory(b *bench, table *figures.Table) error {
	short, errTenth := c.replayAsCommand(c.packets / 10)
	long, errAll := c.replayAsCommand(c.packets)
	tenth, all := short.peakBytes, long.peakBytes
	table.Add(figures.Count(uint64(c.sources)), figures.Bytes(tenth), figures.Bytes(all))
	b.atMost(fmt.Sprintf("weir replay, %s: memory for ten times the packets", figures.Counted(uint64(c.sources), "source")),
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

// replayAsCommand runs weir replay on the capture's first packets, and returns what that cost.
func (c *benchCapture) replayAsCommand(packets int) (commandCost, error) {
	policy, err := halvingPolicy(c.sources)
	if err != nil {
		return commandCost{}, err
	}
	text, err := policy.MarshalText()
	if err = errors.Join(err, os.WriteFile(filepath.Join(c.dir, "policy.yaml"), text, 0o600)); err != nil {
		return commandCost{}, err
	}
	cost, _, err := c.run((*exec.Cmd).Run, "replay -f policy.yaml "+c.files[packets], "dropped")
	return cost, err
}
