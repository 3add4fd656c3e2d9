package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/cmd/weir/internal/fifo"
	"github.com/weir/weir/cmd/weir/internal/htmlreport"
	"github.com/weir/weir/cmd/weir/internal/outfile"
	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/internal/capture/compression"
	"github.com/weir/weir/policer"
)

// replayOutputs is what a replay writes.
type replayOutputs struct {
	json  bool
	files outfile.Group
	// usesStdout says that a file goes to standard output, so the summary must not.
	usesStdout bool
	usesFiles  bool
}

// outputFlags names the flags that take a file to write.
var outputFlags = []string{"write", "dropped", "trace", "report"}

func (o *replayOutputs) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.json, "json", false, "print the result as JSON")
	flags.StringP("write", "w", "", "write the packets that get through, marked and delayed, to this capture `FILE`")
	flags.String("dropped", "", "write the dropped packets to this capture `FILE`")
	flags.String("trace", "", "write each packet's verdict to this CSV `FILE`")
	flags.String("report", "", "write a page with charts to this HTML `FILE`")
}

func (o *replayOutputs) check(cmd *cobra.Command) error {
	var onStdout []string
	if o.json {
		onStdout = append(onStdout, "--json")
	}
	for _, name := range outputFlags {
		flag := cmd.Flag(name)
		path := flag.Value.String()
		switch _, err := compression.OfName(path); {
		case err != nil:
			return usageErrorf("--%s: %w", name, err)
		case flag.Changed && path == "":
			return usageErrorf("--%s is empty: name a file, or - for standard output", name)
		case !isStdout(path):
			o.usesFiles = o.usesFiles || flag.Changed
		case (name == "write" || name == "dropped") && isTerminal(os.Stdout):
			return usageErrorf("--%s would write a capture to the terminal: name a file, or use a pipe", name)
		default:
			onStdout, o.usesStdout = append(onStdout, "--"+name), true
		}
	}
	if len(onStdout) > 1 {
		return usageErrorf("%s cannot share standard output: write to a file", strings.Join(onStdout, " and "))
	}
	return nil
}

func isStdout(path string) bool { return path == "-" || path == "/dev/stdout" }

func (o *replayOutputs) protect(inputs []string) {
	for _, path := range inputs {
		if path == "-" {
			o.files.Protect(os.Stdin.Stat())
		} else {
			o.files.Protect(os.Stat(path))
		}
	}
}

// open returns an observer for each file that was asked for.
func (o *replayOutputs) open(cmd *cobra.Command, policy *policer.Policy, input capture.Format, captures []string, spareBytes uint64) ([]trial.Observer, error) {
	o.files.Pipes = fifo.NewOpener(cmd.ErrOrStderr())
	var observers []trial.Observer
	for _, name := range outputFlags {
		path := cmd.Flag(name).Value.String()
		if path == "" {
			continue
		}
		out, err := o.create(path, cmd.OutOrStdout())
		if err != nil {
			return nil, err
		}
		format := input
		format.NG = format.NG || namesPcapng(path)
		switch name {
		case "write":
			format.Nanos = format.Nanos || slices.ContainsFunc(policy.Rules, func(r policer.Rule) bool { return r.Action.Kind == policer.ActionDelay })
			// The other half is room for the garbage that departed packets leave.
			observers = append(observers, &trial.Forwarded{Out: capture.NewWriter(out, format), MaxWaitingBytes: spareBytes / 2})
		case "dropped":
			observers = append(observers, &trial.Dropped{Out: capture.NewWriter(out, format)})
		case "trace":
			observers = append(observers, trial.NewTrace(out))
		case "report":
			observers = append(observers, htmlreport.NewRecorder(out, policy, captures))
		}
	}
	return observers, nil
}

func namesPcapng(path string) bool {
	if kind, _ := compression.OfName(path); kind != nil {
		path = strings.TrimSuffix(path, filepath.Ext(path))
	}
	return strings.EqualFold(filepath.Ext(path), ".pcapng")
}

func (o *replayOutputs) create(path string, stdout io.Writer) (io.Writer, error) {
	if isStdout(path) {
		return stdout, nil
	}
	out, err := o.files.Create(path)
	if errors.Is(err, outfile.ErrClash) {
		err = usageError{err}
	}
	return out, err
}

// discardOnExit removes unfinished files when its result is called, or when a signal ends
// the program. The run may be blocked on a pipe then, so it is not waited for.
func (o *replayOutputs) discardOnExit() (exit func()) {
	// With nothing to remove, end quietly as other filters do under | head.
	if !o.usesFiles {
		return func() {}
	}
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	quiet := make(chan struct{})
	go func() {
		if s, ok := <-signals; ok {
			o.files.Discard()
			fmt.Fprintf(os.Stderr, "weir: replay was stopped (%v), and its unfinished files were removed\n", s)
			os.Exit(exitFailed)
		}
		close(quiet)
	}()
	return func() {
		o.files.Discard()
		signal.Stop(signals)
		close(signals)
		// After a signal, the run fails on its closed files. That error must not be the one shown.
		<-quiet
	}
}
