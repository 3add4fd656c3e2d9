// Package service is weir run: it keeps a policy on a changing set of interfaces.
//
// The service's loop decides what is wanted where, and waits for nothing that can be stuck. One
// goroutine reads the policy for it, and each interface has another, its keeper. All of them act on
// state, not on events. An event only makes them look again, so a lost one costs time and no more.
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
	// A call that is stuck, as on a FIFO, is left behind, so calls may overlap.
	Load func() (policy *policer.Policy, files []string, err error)
	// Keep leaves the interfaces policed when Run returns.
	Keep bool
	// MetricsAddress is where to listen. Empty means nowhere.
	MetricsAddress string
	Version        string
	Log            *slog.Logger
}
