package engine

import (
	"maps"
	"slices"

	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A banList is the twin of bpf/bans.h, without the filter, which changes no verdict.
type banList struct {
	endNanos map[compile.BanKey]uint64
	shapes   []compile.BanShape
}

func (l *banList) holds(p *packet.Info, c *classify.Classifier, nowNanos uint64) bool {
	if p.Flags&packet.HasIP == 0 {
		// Headers that hide the addresses could hide a banned one.
		return p.Flags.IsMalformed() && len(l.endNanos) > 0
	}
	for _, shape := range l.shapes {
		if shape.Family() == p.Family && nowNanos < l.endNanos[shape.Key(p.Src, p.Dst)] && !c.Protects(p, shape.Field()) {
			return true
		}
	}
	return false
}

// Ban is described at userspace.Engine.
func (e *Engine) Ban(bans ...policer.Ban) error {
	if err := compile.CheckBans(bans); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	list, later := &e.bans, map[compile.BanKey]uint64{}
	if list.endNanos == nil {
		list.endNanos = map[compile.BanKey]uint64{}
	}
	if len(list.endNanos)+len(bans) > policer.MaxBans {
		maps.DeleteFunc(list.endNanos, func(_ compile.BanKey, endNanos uint64) bool { return endNanos <= e.nowNanos })
	}
	count := len(list.endNanos)
	for _, b := range bans {
		key, endNanos := compile.KeyOfBan(b), compile.Clock{}.EndOfBan(b)
		if known := max(list.endNanos[key], later[key]); endNanos > max(known, e.nowNanos) {
			later[key] = endNanos
			if known == 0 {
				count++
			}
		}
	}
	if count > policer.MaxBans {
		return compile.ErrBansFull
	}
	for key, endNanos := range later {
		list.endNanos[key] = endNanos
		if !slices.Contains(list.shapes, key.Shape) {
			list.shapes = append(list.shapes, key.Shape)
		}
	}
	return nil
}

// Unban is described at userspace.Engine.
func (e *Engine) Unban(bans ...policer.Ban) error {
	if err := compile.CheckBans(bans); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range bans {
		delete(e.bans.endNanos, compile.KeyOfBan(b))
	}
	return nil
}
