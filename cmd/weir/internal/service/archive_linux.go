package service

import (
	"bytes"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/cmd/weir/internal/state"
	"github.com/weir/weir/policer"
)

const (
	// Between two rounds the archive rests for minRoundPause, or restsPerRound times as long as the
	// last took, so that a million bans that keep changing do not fill a CPU.
	minRoundPause, maxRoundPause = 500 * time.Millisecond, 30 * time.Second
	restsPerRound                = 10
	// maxLastRound bounds the wait for the disk when the service stops.
	maxLastRound = 5 * time.Second
)

// An archive keeps the state folder up to date. No failure of its own stops the policing.
// A nil archive has nothing, and keeps nothing.
type archive struct {
	folder state.Folder
	log    *slog.Logger
	// news says that there is a new view.
	news    chan struct{}
	damaged atomic.Uint64

	// policies and hostText are what is saved. They belong to the archive's goroutine.
	policies map[string]*policer.Policy
	hostText []byte

	mu sync.Mutex
	// failures has the latest error for each copy that is out of date.
	failures map[copyName]string
	// banKeys has, for each list of bans in the kernel, the key under which it is saved.
	banKeys map[uint64]string
}

type copyName struct{ kind, key string }

func newArchive(folder state.Folder, log *slog.Logger) *archive {
	return &archive{
		folder: folder, log: log, news: make(chan struct{}, 1),
		policies: map[string]*policer.Policy{}, failures: map[copyName]string{}, banKeys: map[uint64]string{},
	}
}

func (a *archive) policy(key string) *policer.Policy {
	if a == nil {
		return nil
	}
	policy, err := a.folder.Policy(key)
	a.noteDamage(err)
	return policy
}

func (a *archive) hostFile(path string) *HostFile {
	if a == nil {
		return nil
	}
	text, err := a.folder.HostFile(absolute(path))
	if a.noteDamage(err); text == nil {
		return nil
	}
	file, err := parseHostFile(path, text)
	a.noteDamage(err)
	return file
}

func (a *archive) noteDamage(err error) {
	if err != nil {
		a.damaged.Add(1)
		a.log.Error("a copy in the state folder is of no use", "error", err)
	}
}

// note logs a failure once, however often it recurs, and reports whether there was none.
func (a *archive) note(name copyName, err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	last, failed := a.failures[name]
	switch {
	case err == nil && failed:
		delete(a.failures, name)
		a.log.Info("the state is up to date again", name.kind, name.key)
	case err != nil && err.Error() != last:
		a.failures[name] = err.Error()
		a.log.Error("the state is out of date; will try again", name.kind, name.key, "error", err)
	}
	return err == nil
}

// forget ends the failures of copies that are no longer kept.
func (a *archive) forget(unwanted func(copyName) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.failures, func(name copyName, _ string) bool { return unwanted(name) })
}

func (a *archive) health() *metrics.State {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return &metrics.State{Unsaved: len(a.failures), Damaged: a.damaged.Load()}
}

// follow saves what the views show, until the function that it returns is called.
func (a *archive) follow(hostPath string, views *atomic.Pointer[view]) (finish func()) {
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		round, news := time.After(0), a.news
		for {
			select {
			case <-stop:
				a.savePolicies(hostPath, views.Load())
				return
			case <-news:
				if !a.savePolicies(hostPath, views.Load()) {
					news = nil // A full disk is tried again each round, and not at each event.
				}
			case <-round:
				start := time.Now()
				if a.savePolicies(hostPath, views.Load()) {
					news = a.news
				}
				for _, agent := range views.Load().agents {
					if r := agent.latest.Load(); r.attachment != nil {
						r.bans.save(r.attachment)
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
			a.log.Error("gave up waiting for the state folder", "after", maxLastRound)
		}
	}
}

// savePolicies saves the host file too, and reports whether all is up to date.
func (a *archive) savePolicies(hostPath string, now *view) bool {
	const policyKind = "policy"
	allSaved := true
	maps.DeleteFunc(a.policies, func(key string, _ *policer.Policy) bool { return now.policies[key] == nil })
	a.forget(func(name copyName) bool { return name.kind == policyKind && now.policies[name.key] == nil })
	for key, policy := range now.policies {
		if a.policies[key] == policy {
			continue
		}
		if a.note(copyName{policyKind, key}, a.folder.SavePolicy(key, policy)) {
			a.policies[key] = policy
		} else {
			delete(a.policies, key)
			allSaved = false
		}
	}
	if now.hostFile != nil && !bytes.Equal(now.hostFile.text, a.hostText) {
		key := absolute(hostPath)
		if a.hostText = nil; !a.note(copyName{"file", key}, a.folder.SaveHostFile(key, now.hostFile.text)) {
			return false
		}
		a.hostText = now.hostFile.text
	}
	return allSaved
}
