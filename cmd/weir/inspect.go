package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/inspect"
	"github.com/weir/weir/cmd/weir/internal/stdio"
	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/internal/fifo"
	"github.com/weir/weir/internal/kernel/ifname"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

type inspectCommand struct {
	cmd       *cobra.Command
	direction func() loader.Direction
	baseline  []string
	asJSON    bool
	mtu       int
	lifetime  time.Duration
	notes     []string
}

func newInspectCommand() *cobra.Command {
	c := &inspectCommand{lifetime: 3 * time.Second}
	c.cmd = &cobra.Command{
		Use:   "inspect (DEV | CAPTURE...)",
		Short: "Say what traffic is made of, with a match for each part",
		Long: `Inspect finds the largest clusters in captures, or in a few seconds of an interface's traffic, and
prints a match for each. Given a capture of ordinary traffic as the baseline, it looks for matches
that spare it. On an interface with a policy it sees dropped packets too, as capture does.`,
		Example: `  sudo weir inspect eth0 --baseline quiet.pcap
  weir inspect flood.pcap --json`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return c.run(args) },
	}
	c.cmd.Flags().StringArrayVar(&c.baseline, "baseline", nil, "prefer matches that spare this `CAPTURE` of ordinary traffic")
	c.cmd.Flags().BoolVar(&c.asJSON, "json", false, "print JSON")
	c.cmd.Flags().IntVar(&c.mtu, "mtu", capture.UsualMTU, "in captures, "+mtuHelp)
	addTimeFlag(c.cmd, &c.lifetime, "for", "sample an interface for this `TIME` (default 3s)")
	c.direction = addEgressFlag(c.cmd)
	return c.cmd
}

func (c *inspectCommand) run(args []string) error {
	inputs := slices.Concat(args, c.baseline)
	switch first := slices.Index(inputs, "-"); {
	case slices.Contains(inputs, ""):
		return usageErrorf("a name is empty: give an interface or a capture")
	case first >= 0 && slices.Contains(inputs[first+1:], "-"):
		return usageErrorf("standard input can be read only once: give - for one capture")
	case first >= 0 && stdio.IsTerminal(os.Stdin):
		return usageErrorf("standard input is a terminal: pipe a capture into it, or name a file")
	}
	if err := capture.CheckMTU(c.mtu); err != nil {
		return usageErrorf("%v", err)
	}
	source, err := c.source(args)
	if err != nil {
		return err
	}
	var baseline *inspect.Source
	if c.baseline != nil {
		baseline = new(c.captures(c.baseline))
	}
	report, err := inspect.Run(source, baseline)
	if err != nil {
		return err
	}
	report.Notes = append(report.Notes, c.notes...)
	if c.asJSON {
		encoder := json.NewEncoder(c.cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	_, err = fmt.Fprint(c.cmd.OutOrStdout(), report)
	return err
}

// source tells an interface from captures.
func (c *inspectCommand) source(args []string) (none inspect.Source, err error) {
	for _, name := range args {
		dev, _ := net.InterfaceByName(ifname.Primary(name))
		file, err := os.Stat(name)
		switch {
		case dev == nil && errors.Is(err, os.ErrNotExist) && name != "-":
			return none, fmt.Errorf("there is no interface and no file named %q", name)
		case dev == nil:
		case err == nil && !file.IsDir():
			return none, usageErrorf("%q is both an interface and a file: write ./%s for the file, or change folder for the interface",
				name, name)
		case len(args) > 1:
			return none, usageErrorf("%q is an interface: give one interface, or only captures", name)
		case c.cmd.Flags().Changed("mtu") && c.baseline == nil:
			return none, usageErrorf("--mtu is for captures, and an interface has its own: leave it out")
		default:
			return inspect.Source{Read: func(visit inspect.Visit) error { return c.sample(dev, visit) }}, nil
		}
	}
	if slices.ContainsFunc([]string{"for", "ingress", "egress"}, c.cmd.Flags().Changed) {
		return none, usageErrorf("--for, --ingress and --egress are for an interface, and a capture is read whole: leave them out")
	}
	return c.captures(args), nil
}

func (c *inspectCommand) captures(paths []string) inspect.Source {
	return inspect.Source{Repeats: capture.Repeatable(paths), Read: func(visit inspect.Visit) error {
		options := capture.Options{MTU: c.mtu}
		timeline, err := capture.OpenTimeline(paths, c.cmd.InOrStdin(), fifo.NewOpener(c.cmd.ErrOrStderr()).ForReading, options)
		if err != nil {
			return err
		}
		defer timeline.Close()
		guessed := false
		record, err := timeline.Next()
		for ; err == nil; record, err = timeline.Next() {
			guessed = guessed || record.Info.Segments > 1 && !record.SegmentsKnown
			visit(&record.Info, record.Data)
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		for _, warning := range timeline.Warnings() {
			c.noteOnce(warning.Error() + "; those were inspected")
		}
		if guessed && !c.cmd.Flags().Changed("mtu") {
			c.noteOnce(fmt.Sprintf("packets of over %d bytes counted as the segments that offloads (GRO, TSO) merge; "+
				"on a link with jumbo frames, give its --mtu", c.mtu))
		}
		return nil
	}}
}

// noteOnce allows for captures being read twice.
func (c *inspectCommand) noteOnce(note string) {
	if !slices.Contains(c.notes, note) {
		c.notes = append(c.notes, note)
	}
}

// sample takes packets from weir's own program if there is one, since a socket misses what XDP drops.
func (c *inspectCommand) sample(dev *net.Interface, visit inspect.Visit) error {
	ctx, stop := signal.NotifyContext(c.cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	start := func() error {
		fmt.Fprintf(c.cmd.ErrOrStderr(), "%s %v: sampling for %v\n", dev.Name, c.direction(), c.lifetime)
		time.AfterFunc(c.lifetime, stop)
		return nil
	}
	var info packet.Info
	parse := func(p policer.Packet) {
		packet.Parse(&info, packet.Frame{Data: p.Data, Length: p.Length, MTU: p.MTU, Link: packet.Link(p.Link)})
		visit(&info, p.Data)
	}
	a, err := loader.Open(dev.Name, c.direction())
	if errors.Is(err, loader.ErrNotAttached) {
		return inspect.Listen(ctx, dev, c.direction() == loader.Egress, start, func(p policer.Packet) {
			p.MTU = dev.MTU
			parse(p)
		})
	} else if err != nil {
		return err
	}
	defer a.Close()
	a.OnWait(announceWait(dev.Name, c.direction()))
	_, err = a.Capture(ctx, loader.CaptureOptions{Started: start}, func(p loader.CapturedPacket) error {
		frame := packet.Frame{Data: p.Packet.Data, Length: p.Packet.Length, MTU: dev.MTU, Link: packet.Link(p.Packet.Link)}
		p.Packet.MTU = frame.MTUFor(p.Segments)
		parse(p.Packet)
		return nil
	})
	c.notes = append(c.notes, a.Notes()...)
	return err
}
