package service

import (
	"sync"
	"time"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A state is the loop's own, copied for scrapes, which therefore never wait for it.
type state struct {
	// keepers is by interface name, with nil for one that was asked for and does not exist.
	keepers map[string]*keeper
	reloads metrics.Reloads
}

func (s *service) publish() {
	next := &state{keepers: map[string]*keeper{}, reloads: s.reloads}
	for _, name := range s.absent() {
		next.keepers[name] = nil
	}
	for _, k := range s.active() {
		next.keepers[k.interfaceName()] = k
	}
	s.published.Store(next)
}

func (s *service) snapshot() metrics.Snapshot {
	now := s.published.Load()
	snapshot := metrics.Snapshot{Reloads: now.reloads}
	for name, k := range now.keepers {
		dev := metrics.Interface{Name: name, Direction: s.Options.Direction.String()}
		if k != nil {
			if err := k.latest.Load().read(&dev); err != nil && !vanished(err) {
				s.Log.Warn("cannot read the counters", "interface", name, "error", err)
			}
		}
		snapshot.Interfaces = append(snapshot.Interfaces, dev)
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
