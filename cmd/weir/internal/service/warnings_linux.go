package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
)

// inspect finds what other tools and commands have done to the attachment.
func (g *group) inspect(ctx context.Context) {
	if g.attachment == nil {
		return
	}
	warnings, err := g.attachment.Warnings()
	if err == nil {
		err = g.wakeMissing()
	}
	switch {
	case errors.Is(err, loader.ErrNotAttached):
		g.log().Info("attachment gone")
		g.setJoinHandle(nil)
		g.setRetained(g.attachment)
		g.attachment, g.warnings, g.reached, g.retryAt = nil, nil, nil, time.Time{}
		g.publish()
	case err != nil:
		g.log().Warn("cannot follow the attachment", "error", err)
	default:
		g.setWarnings(append(warnings, g.rollbackWarnings()...))
		g.restoreBans(ctx)
		if g.target.Together {
			_ = g.attachment.Retain() // At worst, interfaces that come after the last has gone start afresh.
		}
	}
}

// restoreBans gives the attachment the bans in the state folder, unless it has had them.
func (g *group) restoreBans(ctx context.Context) {
	if g.store == nil {
		return
	}
	if key := g.bansKey(); g.bans == nil || g.bans.key != key {
		g.bans.close()
		g.bans = &banCopy{store: g.store, key: key}
		defer g.publish()
	}
	g.attachment.OnWait(func(string, time.Duration) error { return ctx.Err() })
	if count := g.bans.restore(g.attachment); count > 0 {
		g.log().Info("restored the bans", "bans", count)
	}
}

// rollbackWarnings leaves out, and forgets, a rollback that went back to the file's policy.
func (g *group) rollbackWarnings() (all []loader.Warning) {
	for _, subject := range g.subjects() {
		all = append(all, subject.Warnings()...)
	}
	return slices.DeleteFunc(slices.Compact(all), func(w loader.Warning) bool {
		if w.Kind != rollback.Undone || slices.Contains(g.warnings, w) {
			return false
		}
		running, err := g.attachment.Policy()
		if err != nil || len(changes(g.desired().policy, running)) > 0 {
			return false
		}
		g.log().Info("a change that was not confirmed was undone, and the file's policy runs again")
		g.forgetRollbacks()
		return true
	})
}

// setWarnings logs each warning when it begins and when it ends.
func (g *group) setWarnings(now []loader.Warning) {
	if slices.Equal(now, g.warnings) {
		return
	}
	for _, w := range now {
		if !slices.Contains(g.warnings, w) {
			g.log().Warn("may not police as the policy file says", "kind", w.Kind, "text", w.Text)
		}
	}
	for _, old := range g.warnings {
		if !slices.ContainsFunc(now, func(w loader.Warning) bool { return w.Kind == old.Kind }) {
			g.log().Info("warning over", "kind", old.Kind)
		}
	}
	g.warnings = now
	g.publish()
}
