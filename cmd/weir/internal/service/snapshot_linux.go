package service

import (
	"sync"
	"time"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A view is the loop's state, copied for scrapes and for the archive, which therefore never wait for it.
type view struct {
	agents  []*agent
	absent  []side
	reloads metrics.Reloads
	files   []metrics.File
	// policies, by their keys, and hostFile are the last good ones.
	policies map[string]*policer.Policy
	hostFile *HostFile
}

func (s *service) publish() {
	next := &view{agents: s.active(), absent: s.absent(), reloads: s.reloads, hostFile: s.host.good, policies: map[string]*policer.Policy{}}
	if next.reloads.LastFailed = s.host.bad; s.HostFile != "" {
		next.files = []metrics.File{{Path: s.HostFile, Failed: s.host.bad, Restored: s.host.restored}}
	}
	for _, f := range s.feeds {
		next.reloads.LastFailed = next.reloads.LastFailed || f.lastFailed
		next.files = append(next.files, metrics.File{Path: f.file, Failed: f.lastFailed, Restored: f.lastFailed && f.isRestored()})
		if wanted := f.wanted.Load(); wanted != nil && f.selectsNone {
			next.policies[f.key] = wanted.policy
		} else if proven := f.proven.Load(); proven != nil {
			next.policies[f.key] = proven
		}
	}
	s.published.Store(next)
	if s.archive != nil {
		nudge(s.archive.news)
	}
}

func (s *service) snapshot() metrics.Snapshot {
	now := s.published.Load()
	snapshot := metrics.Snapshot{Reloads: now.reloads, Files: now.files, State: s.archive.health()}
	// A team whose duty is being replaced may for a moment have the name of the next one.
	teams := map[side]metrics.Interface{}
	read := func(a *agent) metrics.Interface {
		dev := metrics.Interface{Name: a.interfaceName(), Direction: a.duty.Direction.String()}
		if err := a.latest.Load().read(&dev); err != nil && !vanished(err) {
			s.Log.Warn("cannot read the counters", "interface", dev.Name, "error", err)
		}
		return dev
	}
	for _, a := range now.agents {
		t := a.duty.team
		if t == nil {
			snapshot.Interfaces = append(snapshot.Interfaces, read(a))
			continue
		}
		if t.agent == a {
			continue
		}
		key := side{t.interfaceName(), a.duty.Direction}
		shared, known := teams[key]
		if !known {
			shared = read(t.agent)
			teams[key], snapshot.Teams = shared, append(snapshot.Teams, shared)
		}
		snapshot.Interfaces = append(snapshot.Interfaces, metrics.Interface{
			Name: a.interfaceName(), Direction: shared.Direction, Hook: shared.Hook, Monitor: shared.Monitor,
			Attached: shared.Attached && t.has(a.latest.Load()), Together: shared.Name,
		})
	}
	for _, missing := range now.absent {
		snapshot.Interfaces = append(snapshot.Interfaces, metrics.Interface{Name: missing.name, Direction: missing.direction.String()})
	}
	return snapshot
}

func (r *report) read(into *metrics.Interface) error {
	if r.attachment == nil {
		return nil
	}
	for _, warning := range r.warnings {
		into.Warnings = append(into.Warnings, warning.Kind)
	}
	info, err := r.attachment.Info()
	if err != nil {
		return err
	}
	if into.Stats, err = r.attachment.Stats(); err != nil {
		return err
	}
	into.Attached, into.Hook, into.Monitor = true, info.Hook.String(), info.Monitor
	into.Tables, err = r.tables.measure(r.attachment)
	return err
}

// restsPerCount keeps the counting of large tables under 1% of a CPU, however often
// it is asked for.
const restsPerCount = 100

// A tableUse remembers the last count of an attachment's flows.
type tableUse struct {
	mu      sync.Mutex
	tables  []metrics.Table
	staleAt time.Time
}

func (u *tableUse) measure(attachment *loader.Attachment) ([]metrics.Table, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	start := time.Now()
	if start.Before(u.staleAt) {
		return u.tables, nil
	}
	policy, err := attachment.Policy()
	if err != nil {
		return nil, err
	}
	var tables []metrics.Table
	for _, rule := range policy.Rules {
		if rule.Exempt || rule.Block || rule.Per == policer.PerAll {
			continue
		}
		table := metrics.Table{Rule: rule.Name, MaxFlows: rule.WithDefaults().MaxFlows}
		err := attachment.Flows(rule.Name, func(flow policer.FlowStats) error {
			if flow.Flow.Group == "" {
				table.Flows++
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		tables = append(tables, table)
	}
	u.tables, u.staleAt = tables, time.Now().Add(restsPerCount*time.Since(start))
	return tables, nil
}
