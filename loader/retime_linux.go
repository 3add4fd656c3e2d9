package loader

import (
	"slices"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// Retime makes overrides and bans end at their Until, after the date has been set or the machine has
// slept. The program goes by a clock that follows neither, so without this they end early or late.
// If an override has an end, Retime replaces the program, as a change of policy does.
func (a *Attachment) Retime() error {
	return a.write(func(dev *device) error {
		if err := noneIsFine(a.withBans(dev, (*datapath.Bans).Retime)); err != nil {
			return err
		}
		var timed bool
		err := a.onProgramOf(dev, func(now *running) error {
			view, err := readPolicy(now)
			timed = err == nil && slices.ContainsFunc(view.Policy.Rules, hasTimedOverride)
			return err
		})
		if !timed {
			return err
		}
		return a.refit(dev, func(*datapath.Datapath) {})
	})
}

func hasTimedOverride(r policer.Rule) bool {
	return slices.ContainsFunc(r.Overrides, func(o policer.Override) bool { return !o.Until.IsZero() })
}
