package service

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/cmd/weir/internal/state"
	"github.com/weir/weir/loader"
)

// readFirst fails only if no duty gets a policy. One that is bad, or slow to read, does not stop the others.
func (s *service) readFirst(ctx context.Context) error {
	if s.StateFolder != "" {
		s.archive = newArchive(state.Folder(s.StateFolder), s.Log)
		if err := s.archive.folder.Check(); err != nil {
			return err
		}
	}
	duties, err := s.firstDuties(ctx)
	if err != nil {
		return err
	}
	s.setDuties(ctx, duties)
	anyGood := func() bool { return slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.wanted.Load() != nil }) }
	slow, patient := time.After(slowRead), true
	for slices.ContainsFunc(s.feeds, func(f *feed) bool { return !f.hasRead }) && (patient || !anyGood()) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case d := <-s.deliveries:
			s.take(d)
		case <-slow:
			patient = false
		}
	}
	if len(s.feeds) > 0 && !anyGood() {
		return s.feeds[0].unreadable
	}
	for _, f := range s.feeds {
		f.logBadStart()
	}
	s.started = true
	return nil
}

// checkPrivileges fails now, and not when the first interface appears.
func checkPrivileges() error {
	attachments, err := loader.List()
	for _, attachment := range attachments {
		_ = attachment.Close() // Nothing was written through it.
	}
	return err
}

// start fails if another weir run has one of the interfaces, or if every policy has interfaces and
// none takes it. One bad interface among many is no reason to leave the rest unpoliced.
func (s *service) start(ctx context.Context) error {
	recruits, err := s.muster(nil)
	if err != nil {
		return err
	}
	for i, p := range recruits {
		if err := p.reserve(); err != nil {
			for _, p := range recruits[:i] {
				p.unreserve()
			}
			return err
		}
	}
	s.employ(recruits)
	all := s.overall()
	for ; all.pending && ctx.Err() == nil; all = s.overall() {
		select {
		case <-ctx.Done():
		case <-s.reported:
		case <-s.links.changed:
			s.followEvents()
		}
	}
	if all.refusal != nil && !all.pending && !all.policed && all.lockedOut == nil && len(s.progress()) == len(s.feeds) {
		return all.refusal
	}
	for _, missing := range s.absent() {
		s.Log.Warn("no such interface yet", "interface", missing.name)
	}
	if len(s.posts) == 0 {
		s.Log.Warn("nothing is policed until a selected interface appears")
	}
	s.takeStock()
	return nil
}

func (s *service) overall() (all progress) {
	progress := s.progress()
	for _, f := range s.feeds {
		all = all.plus(progress[f])
	}
	return all
}

// awaitReady keeps reloads back until the start is over, so that systemd hears of them in order.
func (s *service) awaitReady(ctx context.Context) {
	select {
	case <-s.ready:
	case <-ctx.Done():
	}
}
