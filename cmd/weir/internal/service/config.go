// Package service is weir run: it keeps policies on a changing set of interfaces.
//
// The service's loop decides what is wanted where, and waits for nothing that can be stuck. Each
// policy has a goroutine that reads it, its feed, and each interface has one for each direction,
// its keeper. All of them act on state, not on events. An event only makes them look again, so a
// lost one costs time and no more.
package service

import (
	"log/slog"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A Config says what Run keeps where.
type Config struct {
	// HostFile lists the duties. Without one, Duty is the only one, and Load reads its policy.
	HostFile string
	Duty     Duty
	// Load reads the policy afresh. It names the files that it tried, even when it fails.
	// A call that is stuck, as on a FIFO, is left behind, so calls may overlap.
	Load func() (policy *policer.Policy, files []string, err error)
	// StateFolder is where the last good policies and the bans are kept. Empty means nowhere.
	StateFolder string
	// Keep leaves the interfaces policed when Run returns.
	Keep bool
	// MetricsAddress is where to listen. Empty means nowhere.
	MetricsAddress string
	Version        string
	Log            *slog.Logger
}

// A Duty is a policy to keep on some interfaces, in one direction.
type Duty struct {
	Interfaces Patterns
	Direction  loader.Direction
	Hook       loader.Hook
	// Together gives the interfaces one set of tables and one list of bans.
	Together bool
	// PolicyFile is empty for a policy from flags or standard input.
	PolicyFile string
}
