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
func (k *keeper) inspect(ctx context.Context) {
	if k.attachment == nil {
		return
	}
	warnings, err := k.attachment.Warnings()
	if err == nil && k.team != nil {
		err = k.team.callRoll(k.attachment)
	}
	switch {
	case errors.Is(err, loader.ErrNotAttached):
		k.log().Info("attachment gone")
		if k.team != nil {
			k.team.setDoor(nil)
			k.team.setFormer(k.attachment)
		} else {
			_ = k.attachment.Close() // The handle has nothing left to release on the interface.
		}
		k.attachment, k.warnings, k.met, k.retryAt = nil, nil, nil, time.Time{}
		k.publish()
	case err != nil:
		k.log().Warn("cannot follow the attachment", "error", err)
	default:
		k.setWarnings(append(warnings, k.rollbackWarnings()...))
		k.restoreBans(ctx)
		if k.team != nil {
			_ = k.attachment.Retain() // At worst, interfaces that come after the last has gone start afresh.
		}
	}
}

// restoreBans gives the attachment the bans in the state folder, unless it has had them.
func (k *keeper) restoreBans(ctx context.Context) {
	if k.archive == nil {
		return
	}
	if key := k.ward.bansKey(); k.bans == nil || k.bans.key != key {
		k.bans.close()
		k.bans = &banCopy{archive: k.archive, key: key}
		defer k.publish()
	}
	k.attachment.OnWait(func(string, time.Duration) error { return ctx.Err() })
	if count := k.bans.restore(k.attachment); count > 0 {
		k.log().Info("restored the bans", "bans", count)
	}
}

// rollbackWarnings leaves out, and forgets, a rollback that went back to the file's policy.
func (k *keeper) rollbackWarnings() (all []loader.Warning) {
	for _, subject := range k.ward.subjects() {
		all = append(all, subject.Warnings()...)
	}
	return slices.DeleteFunc(slices.Compact(all), func(w loader.Warning) bool {
		if w.Kind != rollback.Undone || slices.Contains(k.warnings, w) {
			return false
		}
		running, err := k.attachment.Policy()
		if err != nil || len(changes(k.wanted().policy, running)) > 0 {
			return false
		}
		k.log().Info("a change that was not confirmed was undone, and the file's policy runs again")
		k.forgetRollbacks()
		return true
	})
}

// setWarnings logs each warning when it begins and when it ends.
func (k *keeper) setWarnings(now []loader.Warning) {
	if slices.Equal(now, k.warnings) {
		return
	}
	for _, w := range now {
		if !slices.Contains(k.warnings, w) {
			k.log().Warn("may not police as the policy file says", "kind", w.Kind, "text", w.Text)
		}
	}
	for _, old := range k.warnings {
		if !slices.ContainsFunc(now, func(w loader.Warning) bool { return w.Kind == old.Kind }) {
			k.log().Info("warning over", "kind", old.Kind)
		}
	}
	k.warnings = now
	k.publish()
}
