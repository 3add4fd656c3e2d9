package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// maxStopSilence is how long a stop goes on with no keeper leaving, before the rest count as stuck in
// the kernel. It is less than the 30 s after which Kubernetes kills, so that the log can name them.
const maxStopSilence = 25 * time.Second

// A wish asks every interface to take a policy. A new wish for the same policy makes them take it
// again, since weir set may have changed what they run.
type wish struct{ policy *policer.Policy }

// common is what all keepers share.
type common struct {
	Config
	wanted atomic.Pointer[wish]
	// proven is the latest policy that an interface took.
	proven atomic.Pointer[policer.Policy]
	// An interface without a policy has its own queue, so that a long reload does not delay it.
	attaches, updates queue
	// reported tells the service's loop that some keeper has published a report.
	reported chan struct{}
}

// A crew is a keeper for each selected interface. Only the service's loop uses it.
type crew struct {
	common
	// keepers is by interface index, which survives a rename.
	keepers map[int]*keeper
}

func newCrew(config Config) *crew {
	return &crew{
		common:  common{Config: config, attaches: make(queue, 1), updates: make(queue, 1), reported: make(chan struct{}, 1)},
		keepers: map[int]*keeper{},
	}
}

func (c *crew) want(policy *policer.Policy) {
	c.wanted.Store(&wish{policy})
	for _, k := range c.keepers {
		nudge(k.wakeUps)
	}
}

// muster follows renames, sends away the keepers of interfaces that are gone or no longer selected,
// and returns new keepers, not yet started, for the interfaces that lack one.
func (c *crew) muster() (recruits []*keeper, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	listed := make(map[int]bool, len(links))
	for _, link := range links {
		switch k := c.keepers[link.Index]; {
		case listed[link.Index]:
		case k == nil && c.Interfaces.selects(link):
			recruits = append(recruits, newKeeper(&c.common, link.Index, link.Name))
		case k != nil && !k.leaving && k.interfaceName() != link.Name:
			k.log().Info("renamed", "to", link.Name)
			if !c.Interfaces.selects(link) {
				k.dismiss(errDetach)
				break
			}
			k.name.Store(&link.Name)
			nudge(k.wakeUps)
		}
		listed[link.Index] = true
	}
	for index, k := range c.keepers {
		// A listing can miss an interface if others come or go meanwhile.
		if !listed[index] && !k.leaving && linkIsGone(index) {
			k.log().Info("interface gone")
			k.dismiss(loader.ErrNoInterface)
		}
	}
	return recruits, nil
}

func (c *crew) employ(k *keeper) {
	var ctx context.Context
	ctx, k.leave = context.WithCancelCause(context.Background())
	c.keepers[k.index] = k
	go k.run(ctx)
}

func (k *keeper) dismiss(cause error) {
	k.leaving = true
	k.leave(cause)
}

// forgetEnded drops the keepers that have left, and returns why any could not detach.
func (c *crew) forgetEnded() (failures []error) {
	maps.DeleteFunc(c.keepers, func(_ int, k *keeper) bool {
		r := k.latest.Load()
		if r.failure != nil {
			failures = append(failures, r.failure)
		}
		return r.ended
	})
	return failures
}

// active returns the keepers that are not leaving, by name.
func (c *crew) active() []*keeper {
	keepers := slices.DeleteFunc(slices.Collect(maps.Values(c.keepers)), func(k *keeper) bool { return k.leaving })
	slices.SortFunc(keepers, func(a, b *keeper) int { return cmp.Compare(a.interfaceName(), b.interfaceName()) })
	return keepers
}

// A progress says how far the crew is with the wanted policy.
type progress struct {
	// settled says that every interface has taken it, has refused it or is locked by another writer.
	settled bool
	// refusal and lockedOut are the first of each kind, or nil.
	refusal, lockedOut error
}

func (c *crew) progress() progress {
	p := progress{settled: true}
	for _, k := range c.active() {
		switch r := k.latest.Load(); {
		case r.lockedOut != nil:
			p.lockedOut = cmp.Or(p.lockedOut, r.lockedOut)
		case r.tried == c.wanted.Load():
			p.refusal = cmp.Or(p.refusal, r.refusal)
		default:
			p.settled = false
		}
	}
	return p
}

// logRefusals logs an interface's reason only once, however often it is given.
func (c *crew) logRefusals() {
	for _, k := range c.active() {
		switch refusal := k.latest.Load().refusal; {
		case refusal == nil:
			k.loggedRefusal = ""
		case refusal.Error() != k.loggedRefusal:
			k.loggedRefusal = refusal.Error()
			k.log().Error("policy refused", "error", refusal)
		}
	}
}

// absent returns the interfaces that were asked for by name and do not exist.
func (c *crew) absent() []string {
	names := slices.Compact(slices.Sorted(slices.Values(c.Interfaces.names)))
	for _, k := range c.keepers {
		names = slices.DeleteFunc(names, func(name string) bool { return !k.leaving && name == k.interfaceName() })
	}
	return names
}

// disband ends every keeper, and with detach the policing too.
func (c *crew) disband(detach bool) error {
	var cause error
	if detach {
		cause = errDetach
	}
	for _, k := range c.keepers {
		k.dismiss(cause)
	}
	for failures := c.forgetEnded(); ; failures = append(failures, c.forgetEnded()...) {
		if len(c.keepers) == 0 {
			return errors.Join(failures...)
		}
		select {
		case <-c.reported:
		case <-time.After(maxStopSilence):
			for _, k := range c.keepers {
				failures = append(failures, fmt.Errorf("%s: gave up waiting for the kernel after %v, so it may stay attached", k.interfaceName(), maxStopSilence))
			}
			return errors.Join(failures...)
		}
	}
}
