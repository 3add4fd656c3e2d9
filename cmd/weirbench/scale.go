//go:build linux

package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/text/figures"
)

// A scaleRun times whole weir commands on large policies and tables.
type scaleRun struct {
	*bench
	*commandHost
	race          *race
	rounds        int
	quickRounds   int // of set and unset, which one pause of the machine can double
	fewer, more   int // overrides
	times, memory *figures.Table
}

func measureScale(b *bench) (err error) {
	s := scaleRun{
		bench: b, race: &race{workload: fromSources(size(b, 1<<20, 1<<10), overRate)},
		rounds: size(b, 3, 1), quickRounds: size(b, 21, 1),
		fewer: size(b, 100_000, 100), more: size(b, 1_000_000, 1000),
		times:  figures.NewTable(1, "command", "ms", "CPU ms", "peak memory"),
		memory: figures.NewTable(1, "policy", "all maps", "bytes per max-flows"),
	}
	defer s.race.close()
	if s.commandHost, err = s.race.newCommandHost(); err != nil {
		return err
	}
	for _, step := range []func() error{
		s.writeExports, s.measureSet, s.measureRefit, s.measureTotalChange,
		s.measureLoading, s.measureChanges, s.measureFlows, s.measureTables,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	b.show(fmt.Sprintf("Whole weir commands, from start to exit (median of %d, or %d for set and unset)", s.rounds, s.quickRounds), s.times)
	b.show("Kernel memory, as the kernel accounts it", s.memory)
	return nil
}

// writeExports writes two billing exports: a row for each subscriber, on one of eight plans.
func (s *scaleRun) writeExports() error {
	for _, rows := range []int{s.fewer, s.more} {
		text := []byte("flow,rate\n")
		for i := range rows {
			text = fmt.Appendf(text, "%v,%dmbit\n", subscriber(i), 20<<(i%8))
		}
		if err := os.WriteFile(filepath.Join(s.dir, fmt.Sprint(rows, ".csv")), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// subscriber scatters addresses by an odd factor, which repeats none.
func subscriber(row int) netip.Addr { return address(firstSource | uint32(row)*2654435761%firstSource) }

func subscriberFlags(overrides int) string {
	if overrides == 0 {
		return "--per src --rate 10mbit"
	}
	return fmt.Sprintf("--per src --rate 10mbit --overrides-file %d.csv", overrides)
}

// commandCosts holds one command's cost in each round.
type commandCosts struct{ millis, cpuMillis, peakBytes samples }

func (c *commandCosts) add(cost commandCost) {
	c.millis = append(c.millis, 1000*cost.elapsed.Seconds())
	c.cpuMillis = append(c.cpuMillis, 1000*cost.cpu.Seconds())
	c.peakBytes = append(c.peakBytes, float64(cost.peakBytes))
}

func (s *scaleRun) addRow(command string, c *commandCosts) {
	s.times.Add(command, fixed(c.millis.median(), 0), fixed(c.cpuMillis.median(), 0), figures.Bytes(uint64(c.peakBytes.median())))
}

func (s *scaleRun) measureSet() error {
	// The change to a rule loads a new program, and that to a flow does not.
	for _, c := range []struct {
		what, hook  string
		overrides   int
		flags, said string // the flags have a place for the round's number
		boundMillis float64
	}{
		{"set a rule at XDP, small policy", "XDP", 0, "--rate %dmbit", "rate", 200},
		{"set a rule at TC, small policy", "TC", 0, "--rate %dmbit", "rate", 200},
		{"set a flow at TC, " + figures.Counted(uint64(s.fewer), "override"), "TC", s.fewer, "--flow 192.0.2.%d --rate 1mbit", "added override", 30},
	} {
		if _, err := s.attach(subscriberFlags(c.overrides)+" --hook "+c.hook, "attached at "+c.hook); err != nil {
			return err
		}
		var costs commandCosts
		for round := range s.quickRounds {
			cost, _, err := s.weir("set eth0 default "+fmt.Sprintf(c.flags, round+1), c.said)
			if err != nil {
				return err
			}
			costs.add(cost)
		}
		s.addRow(c.what, &costs)
		s.atMost(c.what+": ms", costs.millis.median(), c.boundMillis)
	}
	return nil
}

func (s *scaleRun) measureLoading() error {
	var (
		costs       [2]commandCosts
		kernelBytes [2]uint64
		names       [2]string
	)
	for round := range s.rounds {
		for i, overrides := range []int{s.fewer, s.more} {
			names[i] = figures.Counted(uint64(overrides), "override")
			cost, err := s.attach(subscriberFlags(overrides)+" --hook xdp", "attached")
			if err != nil {
				return err
			}
			if kernelBytes[i], err = s.kernelBytes(); err != nil {
				return err
			}
			costs[i].add(cost)
			if round > 0 {
				continue
			}
			// This shows that the last row was loaded.
			if _, _, err = s.weir(fmt.Sprint("unset eth0 default --flow ", subscriber(overrides-1)), "removed override"); err != nil {
				return err
			}
		}
	}
	for i, name := range names {
		s.addRow("attach, "+name+" from CSV", &costs[i])
		s.memory.Add(name, figures.Bytes(kernelBytes[i]))
	}
	what := names[1] + " against " + names[0] + ": "
	s.atMost(what+"time", costs[1].millis.times(costs[0].millis), 12)
	s.atMost(what+"process memory", costs[1].peakBytes.times(costs[0].peakBytes), 12)
	s.atMost(what+"kernel memory", float64(kernelBytes[1])/float64(kernelBytes[0]), 12)
	return nil
}

var flowCount = regexp.MustCompile(`10 of ([\d,]+) flows`)

func (s *scaleRun) measureFlows() error {
	sources := s.race.sources()
	_, errAttach := s.attach(fmt.Sprintf("--per src --rate 1/day --burst 1 --max-flows %d", sources), "attached")
	sender, errSender := s.race.newFrameSender(s.Peer.Namespace, testnet.Device, s.Host.Link.Attrs().HardwareAddr)
	if err := errors.Join(errAttach, errSender); err != nil {
		return err
	}
	// Each source uses up its day, so all stay live. Then ten of them exceed.
	for _, packets := range []int{sources, 10, 10} {
		if _, err := sender.send(packets, true); err != nil {
			return err
		}
	}
	var costs commandCosts
	var live int
	for range s.rounds {
		cost, output, err := s.weir("flows eth0 --top 10", fmt.Sprintf("src=%v ", address(firstSource+9)))
		if err != nil {
			return err
		}
		if count := flowCount.FindStringSubmatch(output); count != nil {
			live, _ = strconv.Atoi(strings.ReplaceAll(count[1], ",", ""))
		}
		if live < sources*99/100 {
			return fmt.Errorf("%d sources sent, but flows printed:\n%s", sources, output)
		}
		costs.add(cost)
	}
	what := "flows --top 10, " + figures.Counted(uint64(live), "live flow")
	s.addRow(what, &costs)
	s.atMost(what+": ms", costs.millis.median(), 1000)
	return nil
}

// measureTables charges a rule's table with every map of its program, at the default max-flows.
func (s *scaleRun) measureTables() error {
	for _, c := range []struct {
		per        string
		boundBytes float64
	}{{"src", 200}, {"flow", 400}} {
		if _, err := s.attach("--hook xdp --rate 10mbit --per "+c.per, figures.Count(defaultMaxFlows)); err != nil {
			return err
		}
		total, err := s.kernelBytes()
		if err != nil {
			return err
		}
		perFlow := float64(total) / defaultMaxFlows
		s.memory.Add("per: "+c.per, figures.Bytes(total), fixed(perFlow, 1))
		s.atMost("per: "+c.per+": kernel bytes per max-flows", perFlow, c.boundBytes)
	}
	return nil
}
