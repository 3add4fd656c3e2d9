package service

import (
	"reflect"

	"github.com/coreos/go-systemd/v22/daemon"
)

// reload leaves the interfaces alone when a file was only touched, unless it is forced:
// a configuration tool's routine run should not lift a block that was set by hand.
func (s *service) reload(r reading) {
	if s.unreadable = r.err != nil; s.unreadable {
		s.countReload(r.err)
		return
	}
	s.openReloads++
	if before := s.wanted.Load().policy; r.forced || !reflect.DeepEqual(r.policy, before) {
		for _, change := range changes(before, r.policy) {
			s.Log.Info("changed", "change", change)
		}
		s.want(r.policy)
	}
}

// concludeReloads takes the reason why some interface lacks the wanted policy, or nil.
func (s *service) concludeReloads(failure error) {
	for ; s.openReloads > 0; s.openReloads-- {
		s.countReload(failure)
	}
	// A reload that failed is put right when the last interface takes the policy after all.
	s.reloads.LastFailed = s.unreadable || s.reloads.LastFailed && failure != nil
}

func (s *service) countReload(failure error) {
	defer s.notify(daemon.SdNotifyReady)
	s.reloads.Total++
	if s.reloads.LastFailed = failure != nil || s.unreadable; failure != nil {
		s.reloads.Failures++
	}
	s.publish() // Whoever reads the log line finds the metrics in step with it.
	if failure != nil {
		s.Log.Error("reload failed; the last good policy stays", "error", failure)
		return
	}
	s.Log.Info("reloaded", "rules", len(s.wanted.Load().policy.Rules))
}
