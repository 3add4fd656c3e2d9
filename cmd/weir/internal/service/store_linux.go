package service

import (
	"bytes"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/cmd/weir/internal/hostfile"
	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/cmd/weir/internal/state"
)

const (
	// Between two rounds the store rests for minRoundPause, or restsPerRound times as long as the
	// last took, so that a million bans that keep changing do not fill a CPU.
	minRoundPause, maxRoundPause = 500 * time.Millisecond, 30 * time.Second
	restsPerRound                = 10
	// maxLastRound bounds the wait for the disk when the service stops.
	maxLastRound = 5 * time.Second
)

// A store keeps the state folder up to date. No failure of its own stops the policing.
// A nil store has nothing, and keeps nothing.
type store struct {
	folder state.Folder
	log    *slog.Logger
	// news says that there is a new view.
	news    chan struct{}
	damaged atomic.Uint64

	// policies and hostText are what is saved. They belong to the store's goroutine.
	policies map[string]*desiredState
	hostText []byte

	mu sync.Mutex
	// failures has the latest error for each copy that is out of date.
	failures map[copyName]string
	// banKeys has, for each list of bans in the kernel, the key under which it is saved.
	banKeys map[uint64]string
}

type copyName struct{ kind, key string }

func newStore(folder state.Folder, log *slog.Logger) *store {
	return &store{
		folder: folder, log: log, news: make(chan struct{}, 1),
		policies: map[string]*desiredState{}, failures: map[copyName]string{}, banKeys: map[uint64]string{},
	}
}

func (s *store) policy(key string) *desiredState {
	if s == nil {
		return nil
	}
	policy, err := s.folder.Policy(key)
	s.noteDamage(err)
	rows, err := s.folder.Rows(key)
	s.noteDamage(err)
	return newDesiredState(policy, rows)
}

func (s *store) hostFile(path string) *hostfile.File {
	if s == nil {
		return nil
	}
	text, err := s.folder.HostFile(absolute(path))
	s.noteDamage(err)
	if text == nil {
		return nil
	}
	file, err := hostfile.Parse(path, text)
	s.noteDamage(err)
	return file
}

func (s *store) noteDamage(err error) {
	if err != nil {
		s.damaged.Add(1)
		s.log.Error("a copy in the state folder is of no use", "error", err)
	}
}

// note logs a failure once, however often it recurs, and reports whether there was none.
func (s *store) note(name copyName, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, failed := s.failures[name]
	switch {
	case err == nil && failed:
		delete(s.failures, name)
		s.log.Info("the state is up to date again", name.kind, name.key)
	case err != nil && err.Error() != last:
		s.failures[name] = err.Error()
		s.log.Error("the state is out of date; will try again", name.kind, name.key, "error", err)
	}
	return err == nil
}

// forget ends the failures of copies that are no longer kept.
func (s *store) forget(unwanted func(copyName) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.failures, func(name copyName, _ string) bool { return unwanted(name) })
}

func (s *store) health() *metrics.State {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return &metrics.State{Unsaved: len(s.failures), Damaged: s.damaged.Load()}
}

// follow saves what the views show, until the function that it returns is called.
func (s *store) follow(hostPath string, views *atomic.Pointer[view]) (finish func()) {
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		round, news := time.After(0), s.news
		for {
			select {
			case <-stop:
				s.savePolicies(hostPath, views.Load())
				return
			case <-news:
				if !s.savePolicies(hostPath, views.Load()) {
					news = nil // A full disk is tried again each round, and not at each event.
				}
			case <-round:
				start := time.Now()
				if s.savePolicies(hostPath, views.Load()) {
					news = s.news
				}
				for _, g := range views.Load().groups {
					if now := g.latest.Load(); now.attachment != nil {
						now.bans.save(now.attachment)
					}
				}
				round = time.After(min(max(restsPerRound*time.Since(start), minRoundPause), maxRoundPause))
			}
		}
	}()
	return func() {
		close(stop)
		select {
		case <-done:
		case <-time.After(maxLastRound):
			s.log.Error("gave up waiting for the state folder", "after", maxLastRound)
		}
	}
}

// savePolicy saves the rows too, so that a restart does not let a file through that was held back.
func (s *store) savePolicy(key string, desired *desiredState) error {
	if err := s.folder.SavePolicy(key, desired.policy); err != nil {
		return err
	}
	rows := maps.Clone(desired.rows)
	maps.DeleteFunc(rows, func(_ string, count int) bool { return count < minLostRows })
	return s.folder.SaveRows(key, rows)
}

// savePolicies saves the host file too, and reports whether all is up to date.
func (s *store) savePolicies(hostPath string, now *view) bool {
	const policyKind = "policy"
	allSaved := true
	maps.DeleteFunc(s.policies, func(key string, _ *desiredState) bool { return now.policies[key] == nil })
	s.forget(func(name copyName) bool { return name.kind == policyKind && now.policies[name.key] == nil })
	for key, policy := range now.policies {
		if s.policies[key] == policy {
			continue
		}
		if s.note(copyName{policyKind, key}, s.savePolicy(key, policy)) {
			s.policies[key] = policy
		} else {
			delete(s.policies, key)
			allSaved = false
		}
	}
	if now.hostFile != nil && !bytes.Equal(now.hostFile.Text, s.hostText) {
		key := absolute(hostPath)
		s.hostText = nil
		if !s.note(copyName{"file", key}, s.folder.SaveHostFile(key, now.hostFile.Text)) {
			return false
		}
		s.hostText = now.hostFile.Text
	}
	return allSaved
}
