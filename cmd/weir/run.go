package main

import (
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/service"
	"github.com/weir/weir/policer"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run DEV... (-f POLICY | RULE FLAGS)",
		Short: "Keep a policy on interfaces, as a service",
		Long: `Keep a policy on the interfaces that are named or match a glob, including those
that appear later. What runs there already is adopted, with its flows and counters.

The policy is read again on SIGHUP, and when it or a file that it names changes.
A reload replaces changes made with set. A bad policy is logged, and the last
good one stays.

SIGINT and SIGTERM detach and exit. SIGUSR2 exits and leaves the policy running.`,
		Example: `  weir run eth0 -f /etc/weir/policy.yaml --metrics 127.0.0.1:9477
  weir run 'veth*' 'tap*' --per src --rate 100mbit`,
	}
	config := service.Config{Version: version()}
	policy := addPolicyFlags(cmd)
	options := addHookFlags(cmd)
	cmd.Flags().BoolVar(&config.Keep, "keep", false, "leave the policy attached on exit")
	cmd.Flags().StringVar(&config.MetricsAddress, "metrics", "", "serve Prometheus metrics on `ADDR`, such as 127.0.0.1:9477")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return usageErrorf("name an interface or a glob, such as eth0 or 'veth*'")
		}
		if config.Interfaces, err = service.ParsePatterns(args); err != nil {
			return usageErrorf("%v", err)
		}
		if _, _, err := net.SplitHostPort(config.MetricsAddress); err != nil && cmd.Flags().Changed("metrics") {
			return usageErrorf("--metrics %q is not HOST:PORT: try 127.0.0.1:9477, or :9477 for every address", config.MetricsAddress)
		}
		if file, _ := cmd.Flags().GetString("file"); isPipe(file) {
			return usageErrorf("-f %s is a pipe, which a reload could not read again: save the policy in a file, or use -f -", file)
		}
		config.Options = options()
		config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		policy.note = func(note string) { config.Log.Warn("reading the policy", "note", note) }
		config.Load = func() (*policer.Policy, []string, error) {
			loaded, err := policy.load()
			return loaded, policy.files(), err
		}
		return service.Run(cmd.Context(), config)
	}
	return cmd
}

func isPipe(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}
