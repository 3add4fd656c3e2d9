package main

import (
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/explain"
	"github.com/weir/weir/internal/trial"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// replayEngines starts the engines of a replay: one, and one more for each rate of a sweep.
type replayEngines struct {
	mtu int
}

func (e *replayEngines) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&e.mtu, "mtu", 0, "count longer TCP and UDP packets as segments of `N` bytes")
}

func (e *replayEngines) start(policy *policer.Policy) (trial.Engine, error) {
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if e.mtu != 0 {
		if err := explain.CheckMTU(policy, e.mtu); err != nil {
			return nil, err
		}
	}
	return userspace.New(policy)
}
