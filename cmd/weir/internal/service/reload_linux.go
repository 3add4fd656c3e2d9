package service

import (
	"reflect"

	"github.com/coreos/go-systemd/v22/daemon"
)

// take acts on a feed's reading. It leaves the interfaces alone when a file was only touched, unless
// it is forced: a configuration tool's routine run should not lift a block that was set by hand.
func (s *service) take(d delivery) {
	f := d.feed
	if f.unreadable = d.err; !f.hasRead {
		s.takeFirst(d)
		return
	}
	if d.err != nil {
		s.countReload(f, d.err)
		return
	}
	f.openReloads++
	switch before := f.wanted.Load(); {
	case before == nil:
		s.want(f, d.wish)
	case d.forced || !reflect.DeepEqual(d.wish.policy, before.policy):
		for _, change := range changes(before.policy, d.wish.policy) {
			f.log.Info("changed", "change", change)
		}
		s.want(f, d.wish)
	}
}

func (s *service) takeFirst(d delivery) {
	f := d.feed
	f.hasRead, f.lastFailed = true, d.err != nil
	if d.stored != nil {
		f.stored = d.stored.policy
		f.proven.Store(f.stored)
	}
	switch {
	case d.err == nil:
		s.want(f, d.wish)
	case d.stored != nil:
		s.want(f, d.stored)
	}
	if s.started {
		f.logBadStart()
	}
}

func (f *feed) logBadStart() {
	switch {
	case f.unreadable == nil:
	case f.stored != nil:
		f.log.Error("bad policy; its last good form is restored", "error", f.unreadable)
	default:
		f.log.Error("bad policy; its interfaces stay as they are", "error", f.unreadable)
	}
}

func (s *service) want(f *feed, w *wish) {
	first := f.wanted.Swap(w) == nil
	for _, a := range s.agents() {
		// A team's keeper changes the policy for all of its interfaces.
		if t := a.duty.team; a.duty.feed == f && (t == nil || t.agent == a) {
			nudge(a.wakeUps)
		}
	}
	if first && s.started {
		s.look() // Interfaces may have waited for this policy under their former duty.
	}
}

// concludeReloads takes the reason why some interface lacks the feed's policy, or nil.
func (s *service) concludeReloads(f *feed, failure error) {
	for ; f.openReloads > 0; f.openReloads-- {
		s.countReload(f, failure)
	}
	// A reload that failed is put right when the last interface takes the policy after all.
	f.lastFailed = f.unreadable != nil || (f.lastFailed || f.isRestored()) && failure != nil
	if !f.lastFailed && f.proven.Load() != f.stored {
		f.stored = nil
	}
}

// isRestored reports whether the latest policy to run came from the state folder.
func (f *feed) isRestored() bool { return f.stored != nil && f.proven.Load() == f.stored }

func (s *service) countReload(f *feed, failure error) {
	f.lastFailed = failure != nil || f.unreadable != nil
	s.count(failure)
	if failure != nil {
		f.log.Error("reload failed; the last good policy stays", "error", failure)
		return
	}
	f.log.Info("reloaded", "rules", len(f.wanted.Load().policy.Rules))
}

// count comes before the log's line, so that whoever reads that finds the metrics in step with it.
func (s *service) count(failure error) {
	if s.reloads.Total++; failure != nil {
		s.reloads.Failures++
	}
	s.publish()
	s.notify(daemon.SdNotifyReady)
}
