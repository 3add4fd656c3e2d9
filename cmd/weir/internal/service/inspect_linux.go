package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/loader"
)

// inspect finds what other tools and commands have done to the attachment.
func (g *group) inspect(ctx context.Context) {
	if g.attachment == nil {
		return
	}
	g.catchUp(ctx)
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
		g.setWarnings(slices.Concat(warnings, g.enforcementWarnings()))
		g.restoreBans(ctx)
		g.followDate(ctx)
		if g.target.Together {
			_ = g.attachment.Retain() // At worst, interfaces that come after the last has gone start afresh.
		} else {
			g.noteName()
		}
	}
}

// catchUp does not wait for another writer, who catches up too.
func (g *group) catchUp(ctx context.Context) {
	g.attachment.OnWait(func(string, time.Duration) error { return loader.ErrBusy })
	err := g.attachment.CatchUp(ctx)
	if err != nil && !vanished(err) && !errors.Is(err, loader.ErrBusy) && ctx.Err() == nil {
		g.log().Warn("cannot catch up with the live changes", "error", err)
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

// noteName tells the program of a rename, which opening a handle does. Members that are together do that by joining.
func (g *group) noteName() {
	for _, m := range g.sortedMembers() {
		_ = m.withOwnHandle(func(*loader.Attachment) error { return nil }) // The next look tries again.
	}
}
