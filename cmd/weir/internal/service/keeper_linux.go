package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A keeper brings the interfaces into line with the policy.
type keeper struct {
	Config
	// wanted is the latest valid policy, and proven the latest that an interface took.
	wanted, proven *policer.Policy
	ports          map[string]*port
}

// want makes every interface due for the policy, including those that have it already
// and may have been changed by weir set.
func (k *keeper) want(policy *policer.Policy) {
	k.wanted = policy
	for _, p := range k.ports {
		p.current, p.refusal, p.backoff, p.retryAt = false, nil, 0, time.Time{}
	}
}

func (k *keeper) reconcile(ctx context.Context) error {
	k.followAttachments()
	links, err := net.Interfaces()
	if err != nil {
		return fmt.Errorf("list interfaces: %w", err)
	}
	selected := make(map[string]int) // to the interface's index
	for _, link := range links {
		if k.Interfaces.selects(link) {
			selected[link.Name] = link.Index
		}
	}
	maps.DeleteFunc(k.ports, func(name string, p *port) bool { return p.attachment == nil && selected[name] == 0 })
	for _, name := range slices.Sorted(maps.Keys(selected)) {
		if k.ports[name] == nil {
			k.ports[name] = &port{name: name}
		}
		if p := k.ports[name]; !p.current && time.Now().After(p.retryAt) && ctx.Err() == nil {
			k.bringUpToDate(p, selected[name])
		}
	}
	return nil
}

// followAttachments files each port under its present name, and lets go of those that
// have lost their attachment or been renamed out of the selection.
func (k *keeper) followAttachments() {
	var renamed []*port
	for name, p := range k.ports {
		if p.attachment == nil {
			continue
		}
		info, err := p.attachment.Info()
		switch {
		case errors.Is(err, loader.ErrNotAttached):
			k.Log.Info("attachment gone", "interface", name)
			err = p.release(false, k.Log)
			delete(k.ports, name)
		case err == nil && info.Interface != name:
			k.Log.Info("renamed", "interface", name, "to", info.Interface)
			delete(k.ports, name)
			if p.name = info.Interface; k.Interfaces.selects(net.Interface{Name: p.name}) {
				renamed = append(renamed, p)
			} else {
				err = p.release(true, k.Log)
			}
		}
		if err != nil {
			k.Log.Warn("cannot follow the attachment", "interface", name, "error", err)
		}
	}
	for _, p := range renamed {
		if rival := k.ports[p.name]; rival != nil {
			_ = rival.release(false, k.Log) // It had the name a moment ago; the next look finds it again.
		}
		k.ports[p.name] = p
	}
}

func (k *keeper) bringUpToDate(p *port, linkIndex int) {
	err := p.apply(k.wanted, k.Options, k.Log)
	if err == nil {
		k.proven, p.current, p.refusal = k.wanted, true, nil
		return
	}
	if vanished(err) || linkIsGone(linkIndex) {
		return // That is no refusal, and the next look finds out what became of it.
	}
	p.refused(err)
	if p.attachment == nil && k.proven != nil && k.proven != k.wanted {
		if err := p.apply(k.proven, k.Options, k.Log); err != nil {
			k.Log.Error("last good policy refused too", "interface", p.name, "error", err)
		}
	}
}

// refusal returns why some interface lacks the wanted policy, or nil.
func (k *keeper) refusal() error {
	for _, name := range slices.Sorted(maps.Keys(k.ports)) {
		if err := k.ports[name].refusal; err != nil {
			return err
		}
	}
	return nil
}

// absent returns the interfaces that were asked for by name and do not exist.
func (k *keeper) absent() []string {
	names := slices.Compact(slices.Sorted(slices.Values(k.Interfaces.names)))
	return slices.DeleteFunc(names, func(name string) bool { return k.ports[name] != nil })
}

func (k *keeper) release(detach bool) error {
	var errs []error
	for _, p := range k.ports {
		errs = append(errs, p.release(detach, k.Log))
	}
	return errors.Join(errs...)
}

// vanished reports whether an interface or its attachment went while it was in use.
func vanished(err error) bool {
	return errors.Is(err, loader.ErrNoInterface) || errors.Is(err, loader.ErrNotAttached) || errors.Is(err, os.ErrClosed)
}
