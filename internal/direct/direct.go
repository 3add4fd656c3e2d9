// Package direct is the short way from a capture into the Go engine. Most of a replay's time
// would otherwise go to copying packets and decisions, and to waiting for one flow's memory
// at a time. It is a hook, so that the engine need not export more than Judge.
package direct

import (
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// An Engine gives the decisions of a policer.Engine, for packets that are already parsed.
type Engine interface {
	// Expect is a hint that these packets come next. It changes no decision.
	Expect([]*packet.Info)
	Judge(*policer.Packet, *packet.Info, *policer.Decision) error
}

// Unwrap is set by package userspace. It returns nil for any other engine, one that embeds
// a userspace.Engine included.
var Unwrap = func(policer.Engine) Engine { return nil }

// To returns the quickest way into an engine.
func To(engine policer.Engine) Engine {
	if short := Unwrap(engine); short != nil {
		return short
	}
	return plain{engine}
}

type plain struct{ engine policer.Engine }

func (plain) Expect([]*packet.Info) {}

func (e plain) Judge(p *policer.Packet, _ *packet.Info, d *policer.Decision) (err error) {
	*d, err = e.engine.Judge(*p)
	return err
}
