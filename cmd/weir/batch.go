package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/cmd/weir/internal/edit"
)

func newBatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "batch DEV",
		Short: "Make many changes in one step",
		Long: `Batch reads set and unset commands from standard input, a line each, without weir and DEV. It checks
them all, and then applies them all in one step: after a bad line nothing has changed. Words are
quoted as in a shell, and a line that starts with # is a comment.`,
		Example: `  echo 'set game --flow 203.0.113.9 --rate 20pps' | sudo weir batch eth0`,
		Args:    cobra.ExactArgs(1),
	}
	direction := addEgressFlag(cmd)
	safety := addConfirmFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		steps, err := readBatch(cmd.InOrStdin())
		if err != nil {
			return err
		}
		return changePolicy(cmd, args[0], direction(), safety, steps)
	}
	return cmd
}

// A numberedStep has the line of the batch that it came from, or zero.
type numberedStep struct {
	edit.Step
	line int
}

func (s *numberedStep) blame(err error) error {
	if s.line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", s.line, err)
}

const (
	maxBatchLineBytes = 1 << 20
	maxBatchSteps     = 2_000_000
)

func readBatch(r io.Reader) (steps []numberedStep, err error) {
	lines, parser, number := bufio.NewScanner(r), newLineParser(), 0
	lines.Buffer(nil, maxBatchLineBytes)
	for lines.Scan() {
		number++
		text := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if text == "" || text[0] == '#' {
			continue
		}
		if len(steps) == maxBatchSteps {
			return nil, usageErrorf("line %d: a batch holds at most 2,000,000 commands: split it", number)
		}
		step := numberedStep{line: number}
		if step.Step, err = parser.parse(text); err != nil {
			return nil, step.blame(err)
		}
		steps = append(steps, step)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, usageErrorf("line %d is longer than 1 MiB: give each command a line of its own", number+1)
	}
	return steps, lines.Err()
}

// A lineParser keeps its flags from line to line, as making them takes longer than a whole change.
type lineParser struct {
	set, unset           *cobra.Command
	setFlags, unsetFlags *stepFlags
}

func newLineParser() *lineParser {
	p := &lineParser{set: &cobra.Command{Use: "set"}, unset: &cobra.Command{Use: "unset"}}
	// Messages name a command by its path.
	(&cobra.Command{Use: "weir"}).AddCommand(p.set, p.unset)
	p.setFlags, p.unsetFlags = addSetFlags(p.set), addUnsetFlags(p.unset)
	return p
}

func (p *lineParser) parse(text string) (edit.Step, error) {
	words, err := shellquote.Split(text)
	if err != nil || len(words) == 0 {
		return edit.Step{}, usageErrorf("a quote is not closed, or the line ends in a backslash")
	}
	cmd, flags := p.set, p.setFlags
	if words[0] == "unset" {
		cmd, flags = p.unset, p.unsetFlags
	} else if words[0] != "set" {
		return edit.Step{}, usageErrorf("it starts with %.40q: write set or unset, without weir and the interface", words[0])
	}
	flags.reset()
	err = cmd.Flags().Parse(words[1:])
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	switch {
	case isUnknown && slices.Contains([]string{"egress", "ingress", "confirm"}, unknown.GetSpecifiedName()):
		return edit.Step{}, usageErrorf("--%s is for the whole batch: give it to weir batch", unknown.GetSpecifiedName())
	case errors.Is(err, pflag.ErrHelp):
		return edit.Step{}, usageErrorf("a batch gives no help: run weir %s --help", words[0])
	case err != nil:
		return edit.Step{}, explainUsage(cmd, err)
	case cmd.Flags().NArg() != 1:
		return edit.Step{}, usageErrorf("name one rule, and no interface, like: %s RULE --flow FLOW", words[0])
	}
	return flags.step(cmd.Flags().Arg(0))
}
