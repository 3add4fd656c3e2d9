package service

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/loader"
)

// inspect finds what other tools and commands have done to the attachment.
func (k *keeper) inspect() {
	if k.attachment == nil {
		return
	}
	warnings, err := k.attachment.Warnings()
	switch {
	case errors.Is(err, loader.ErrNotAttached):
		k.log().Info("attachment gone")
		_ = k.attachment.Close() // The handle has nothing left to release on the interface.
		k.attachment, k.warnings, k.met, k.retryAt = nil, nil, nil, time.Time{}
		k.publish()
	case err != nil:
		k.log().Warn("cannot follow the attachment", "error", err)
	default:
		k.setWarnings(append(warnings, k.rollbackWarnings()...))
	}
}

// rollbackWarnings leaves out, and forgets, a rollback that went back to the file's policy.
func (k *keeper) rollbackWarnings() []loader.Warning {
	return slices.DeleteFunc(k.subject.Warnings(), func(w loader.Warning) bool {
		if w.Kind != rollback.Undone || slices.Contains(k.warnings, w) {
			return false
		}
		running, err := k.attachment.Policy()
		if err != nil || len(changes(k.wanted.Load().policy, running)) > 0 {
			return false
		}
		k.log().Info("a change that was not confirmed was undone, and the file's policy runs again")
		k.subject.Forget()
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
