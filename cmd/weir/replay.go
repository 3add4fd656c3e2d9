package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/text/terminal"
)

// The least MTU of IPv4, and that of Linux's loopback.
const minReplayMTU, maxReplayMTU = 68, 65536

type replayCommand struct {
	cmd        *cobra.Command
	policy     *policyFlags
	engines    replayEngines
	outputs    replayOutputs
	sweep      replaySweep
	selection  replaySelection
	maxDropped trial.Tolerance
	// spareBytes is the memory that is left once the engines have theirs.
	spareBytes uint64
}

func newReplayCommand() *cobra.Command {
	c := &replayCommand{}
	c.cmd = &cobra.Command{
		Use:   "replay CAPTURE... (-f POLICY | RULE FLAGS)",
		Short: "Show what a policy would have done to captured traffic",
		Long: `Replay judges every packet of a capture as the kernel would, and needs no root.

It reads pcap and pcapng, plain or under gzip, zstd or lz4. Several captures are merged
by time. - stands for standard input or output. A replay is open-loop: a real TCP sender
would have slowed down after a drop.`,
		Example: `  weir replay day.pcap --per src --rate 10mbit
  weir replay day.pcap --per src --sweep 50pps,100pps,200pps
  weir replay day.pcap -f policy.yaml --only-dst 192.0.2.0/24 --report day.html
  weir replay any.pcap -f policy.yaml --only-interface 2 --only-direction in
  weir replay normal.pcap -f policy.yaml --max-dropped 0.1%`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, captures []string) error { return c.run(captures) },
	}
	flags := c.cmd.Flags()
	c.outputs.addFlags(flags)
	c.sweep.addFlags(flags)
	flags.Var(&c.maxDropped, "max-dropped", "exit with status 1 if more is dropped: a share of packets (0.1%) or a number")
	c.selection.addFlags(flags)
	c.engines.addFlags(flags)
	c.policy = addPolicyFlags(c.cmd)
	return c.cmd
}

func (c *replayCommand) run(captures []string) error {
	defer c.engines.close()
	limitHeap()
	t, err := c.newTrial(captures)
	if err != nil {
		return err
	}
	timeline, err := t.Open(captures, c.cmd.InOrStdin(), c.cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer timeline.Close()

	defer c.outputs.discardOnExit()()
	c.outputs.protect(slices.Concat(captures, c.policy.files(), listFiles(c.selection.src, c.selection.dst), []string{c.policy.path}))
	writers, err := c.outputs.open(c.cmd, t.Policy, timeline.Format(), captures, c.spareBytes)
	if err != nil {
		return err
	}
	// The report shows the sweep, so it must finish after it.
	t.Observers = append(t.Observers, writers...)

	bar := newProgressBar(timeline)
	// The bar would garble a trace that scrolls by.
	if !c.outputs.usesStdout || !isTerminal(os.Stdout) {
		t.Progress = bar.update
	}
	result, err := t.Run(timeline)
	bar.erase()
	if err != nil {
		return err
	}
	if err := c.outputs.files.Commit(); err != nil {
		return err
	}
	if err := c.print(result); err != nil {
		return err
	}
	return c.maxDropped.Check(&result.Stats)
}

// newTrial finds every mistake in the command line before any capture is read.
func (c *replayCommand) newTrial(captures []string) (t *trial.Trial, err error) {
	t = &trial.Trial{MTU: c.engines.mtu, Mirrored: c.selection.mirrored}
	if c.cmd.Flags().Changed("mtu") && (t.MTU < minReplayMTU || t.MTU > maxReplayMTU) {
		return nil, usageErrorf("--mtu %d is out of range: give %d to %d bytes", t.MTU, minReplayMTU, maxReplayMTU)
	}
	if err := c.checkStreams(captures); err != nil {
		return nil, err
	}
	if t.Only, err = c.selection.parse(c.cmd); err != nil {
		return nil, err
	}
	if err := c.sweep.prepare(c.policy); err != nil {
		return nil, err
	}
	if t.Policy, err = c.policy.load(); err != nil {
		return nil, err
	}
	if t.Engine, c.spareBytes, err = c.engines.startFirst(t.Policy, uint64(len(c.sweep.rates))); err != nil {
		return nil, err
	}
	t.Observers, err = c.sweep.variants(t.Policy, &c.engines)
	return t, err
}

func (c *replayCommand) checkStreams(captures []string) error {
	inputs := append([]string{c.policy.path}, captures...)
	if first := slices.Index(inputs, "-"); first >= 0 && slices.Contains(inputs[first+1:], "-") {
		return usageErrorf("standard input can be read only once: give - for one capture or for the policy")
	}
	if slices.Contains(captures, "-") && isTerminal(os.Stdin) {
		return usageErrorf("standard input is a terminal: pipe a capture into it, or name a file")
	}
	return c.outputs.check(c.cmd)
}

// listFiles returns the paths of the @FILE items in lists of addresses.
func listFiles(lists ...[]string) (paths []string) {
	for item := range strings.SplitSeq(strings.Join(slices.Concat(lists...), ","), ",") {
		if path, ok := strings.CutPrefix(strings.TrimSpace(item), "@"); ok {
			paths = append(paths, strings.TrimSpace(path))
		}
	}
	return paths
}

func (c *replayCommand) print(result *trial.Result) (err error) {
	out := c.cmd.OutOrStdout()
	if c.outputs.usesStdout {
		out = c.cmd.ErrOrStderr()
	}
	if c.outputs.json {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	} else {
		_, err = io.WriteString(terminal.NewWriter(out), result.Summary())
	}
	for _, note := range result.Notes {
		fmt.Fprintln(c.cmd.ErrOrStderr(), "note:", note)
	}
	return err
}
