package service

import (
	"context"
	"slices"
)

// hostState is how the host file stands.
type hostState struct {
	// good is the last valid one, and nil without -c.
	good *HostFile
	// bad says that the file is not valid now, and restored that good came from the state folder.
	bad, restored bool
	hangups       chan struct{}
	readings      chan reading[*HostFile]
}

// firstDuties reads the host file, if there is one, and goes on following it.
func (s *service) firstDuties(ctx context.Context) ([]Duty, error) {
	if s.HostFile == "" {
		return []Duty{s.Duty}, nil
	}
	files := []string{s.HostFile}
	source := &source[*HostFile]{log: s.Log, files: files, load: func() (*HostFile, []string, error) {
		file, err := ReadHostFile(s.HostFile)
		return file, files, err
	}}
	file, err := source.value(ctx)
	if err != nil {
		if file = s.archive.hostFile(s.HostFile); file == nil || ctx.Err() != nil {
			return nil, err
		}
		s.Log.Error("bad host file; its last good form is restored", "error", err)
	}
	s.host = hostState{file, err != nil, err != nil, make(chan struct{}, 1), make(chan reading[*HostFile])}
	go func(hangups <-chan struct{}, readings chan<- reading[*HostFile]) {
		s.awaitReady(ctx)
		source.follow(ctx, hangups, s.notifyReloading, func(r reading[*HostFile]) { send(ctx, readings, r) })
	}(s.host.hangups, s.host.readings)
	return file.Duties, nil
}

func (s *service) reloadHost(ctx context.Context, r reading[*HostFile]) {
	if s.host.bad = r.err != nil; s.host.bad {
		s.count(r.err)
		s.Log.Error("reload failed; the last good host file stays", "error", r.err)
		return
	}
	s.host.good, s.host.restored = r.value, false
	s.setDuties(ctx, r.value.Duties)
	s.look()
	s.count(nil)
	s.Log.Info("reloaded the host file", "items", len(r.value.Duties))
}

// setDuties keeps the duties that have not changed, and the feeds that are still needed, so that
// their interfaces notice nothing.
func (s *service) setDuties(ctx context.Context, wanted []Duty) {
	before := *s.duties.Load()
	var duties []*duty
	var feeds []*feed
	for _, w := range wanted {
		isFeed := func(f *feed) bool { return f.file == w.PolicyFile }
		if !slices.ContainsFunc(s.feeds, isFeed) {
			s.feeds = append(s.feeds, s.startFeed(ctx, w))
		}
		d := &duty{Duty: w, feed: s.feeds[slices.IndexFunc(s.feeds, isFeed)]}
		if !slices.Contains(feeds, d.feed) {
			feeds = append(feeds, d.feed)
		}
		if i := slices.IndexFunc(before, d.equals); i >= 0 {
			d = before[i]
		} else if d.Together {
			d.team = newTeam(&s.common, d)
			d.team.start(d.team.serve)
			s.teams = append(s.teams, d.team)
		}
		duties = append(duties, d)
	}
	for _, f := range s.feeds {
		if !slices.Contains(feeds, f) {
			f.stop()
		}
	}
	s.feeds = feeds
	s.duties.Store(&duties)
}

func (d *duty) equals(other *duty) bool {
	return d.feed == other.feed && d.Direction == other.Direction && d.Hook == other.Hook && d.Together == other.Together &&
		d.Interfaces.String() == other.Interfaces.String()
}
