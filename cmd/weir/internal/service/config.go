// Package service is weir run: it keeps a policy on a changing set of interfaces.
//
// One loop does all of the work, and it acts on state, not on events. An event only makes
// it look at the interfaces or the policy again, so a lost event costs time and no more.
package service

import (
	"log/slog"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A Config says what Run keeps where.
type Config struct {
	Interfaces Patterns
	Options    loader.Options
	// Load reads the policy afresh. It names the files that it tried, even when it fails.
	Load func() (policy *policer.Policy, files []string, err error)
	// Keep leaves the interfaces policed when Run returns.
	Keep bool
	// MetricsAddress is where to listen. Empty means nowhere.
	MetricsAddress string
	Version        string
	Log            *slog.Logger
}
