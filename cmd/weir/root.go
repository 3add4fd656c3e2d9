package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/text/spelling"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Police network traffic per flow",
		Long: `weir holds each flow of packets to a rate, in the kernel at XDP or TC.
It can also replay a capture through a policy, with the same verdicts and without root.`,
		Example: `  sudo weir attach eth0 --per src --rate 10mbit
  sudo weir status eth0
  sudo weir detach eth0
  weir replay capture.pcap --per flow --rate 20pps`,
		Version:       version(),
		Args:          refuseUnknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(versionLine())
	root.AddCommand(
		newAttachCommand(), newDetachCommand(), newRunCommand(),
		newSetCommand(), newUnsetCommand(), newResetCommand(), newConfirmCommand(), newRollbackCommand(),
		newStatusCommand(), newFlowsCommand(), newShowCommand(), newTopCommand(),
		newCheckCommand(), newReplayCommand(),
		newVersionCommand(), newManCommand(),
	)
	addCompletions(root)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, topic []string) error {
			if found, _, _ := root.Find(topic); found != root {
				return nil
			}
			return refuseUnknownCommand(root, topic)
		}
	}
	return root
}

// execute runs the command line. An error from before a command's own work is a usage error.
func execute(root *cobra.Command) error {
	started := false
	for _, cmd := range root.Commands() {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		}
	}
	cmd, err := root.ExecuteC()
	if err == nil || started || errors.As(err, new(usageError)) {
		return err
	}
	if !cmd.HasParent() && cmd.Flags().NArg() > 0 {
		// The flags of a mistyped command are unknown too, but they are not the cause.
		return refuseUnknownCommand(cmd, cmd.Flags().Args())
	}
	if unknown := (*pflag.NotExistError)(nil); errors.As(err, &unknown) {
		// After one dash, the whole word may be meant as a flag's name.
		if meant := flagsNear(cmd, cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName())); meant != nil {
			return usageErrorf("%w: did you mean --%s?", err, strings.Join(meant, " or --"))
		}
	}
	return usageErrorf("%w: the usage is %q; see %s --help", err, strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.CommandPath())
}

// flagsNear returns the command's flags that a word may be a slip for, the nearest first.
func flagsNear(cmd *cobra.Command, word string) (meant []string) {
	word, _, _ = strings.Cut(word, "=")
	if cmd.Flags().Lookup(word) != nil {
		return []string{word}
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	for {
		nearest, near := spelling.Nearest(word, names)
		if !near {
			return meant
		}
		meant = append(meant, nearest)
		names = slices.DeleteFunc(names, func(name string) bool { return name == nearest })
	}
}

func refuseUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			names = append(names, cmd.Name())
		}
	}
	if nearest, near := spelling.Nearest(args[0], names); near {
		return usageErrorf("unknown command %q: did you mean %q?", args[0], nearest)
	}
	return usageErrorf("unknown command %q: the commands are %s", args[0], strings.Join(names, ", "))
}
