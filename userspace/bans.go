package userspace

import "github.com/weir/weir/policer"

// Ban drops packets before any rule sees them, from the next one on and whatever becomes of the
// policy. Ends go by the packets' clock, and of two for one ban the later holds. After an error
// nothing was banned.
func (e *Engine) Ban(bans ...policer.Ban) error { return e.core().Ban(bans...) }

// Unban ends the bans with just these prefixes and sides, if there are any.
func (e *Engine) Unban(bans ...policer.Ban) error { return e.core().Unban(bans...) }
