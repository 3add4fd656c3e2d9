package service

import (
	"sync"
	"time"

	"github.com/weir/weir/cmd/weir/internal/metrics"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A state is the loop's own, copied for scrapes, which therefore never wait for a reload.
type state struct {
	ports   []port
	reloads metrics.Reloads
}

// publish tells the log and the scrapes how things stand.
func (s *service) publish() {
	s.reloads.LastFailed = s.unreadable || s.reloads.LastFailed && s.refusal() != nil
	next := &state{reloads: s.reloads}
	for _, p := range s.ports {
		p.logRefusal(s.Log)
		next.ports = append(next.ports, *p)
	}
	for _, name := range s.absent() {
		next.ports = append(next.ports, port{name: name})
	}
	s.published.Store(next)
}

func (s *service) snapshot() metrics.Snapshot {
	now := s.published.Load()
	snapshot := metrics.Snapshot{Reloads: now.reloads}
	for _, p := range now.ports {
		dev := metrics.Interface{Name: p.name, Direction: s.Options.Direction.String()}
		if p.attachment != nil {
			if err := p.read(&dev); err != nil && !vanished(err) {
				s.Log.Warn("cannot read the counters", "interface", p.name, "error", err)
			}
		}
		snapshot.Interfaces = append(snapshot.Interfaces, dev)
	}
	return snapshot
}

func (p *port) read(into *metrics.Interface) error {
	info, err := p.attachment.Info()
	if err != nil {
		return err
	}
	if into.Stats, err = p.attachment.Stats(); err != nil {
		return err
	}
	into.Attached, into.Hook, into.Monitor = true, info.Hook.String(), info.Monitor
	into.Tables, err = p.tables.measure(p.attachment)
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
