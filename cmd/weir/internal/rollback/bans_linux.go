package rollback

import (
	"slices"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// Bans have a ticket of their own. They are no part of the policy, so a reload that calls off the
// rollback of a policy must not keep them.

// A banChange is one ban that waits to be confirmed.
type banChange struct {
	Made policer.Ban
	// Earlier is the ban that it extends. Its prefix is not valid if there was none.
	Earlier policer.Ban
}

func withoutEnd(b policer.Ban) policer.Ban { return policer.Ban{Prefix: b.Prefix, Dst: b.Dst} }

// outlasts allows for the second by which an end may be rounded after the date was set.
func outlasts(a, b policer.Ban) bool {
	return !b.Until.IsZero() && (a.Until.IsZero() || a.Until.After(b.Until.Add(time.Second)))
}

// ArmForBans is Arm for bans that are about to be made beside those that there were before.
func ArmForBans(dev string, d loader.Direction, before, made []policer.Ban, wait time.Duration, watchArgs ...string) (*Armed, error) {
	index, subject, err := lookUp(dev, d)
	if err != nil {
		return nil, err
	}
	earlier, latest := map[policer.Ban]policer.Ban{}, map[policer.Ban]policer.Ban{}
	for _, b := range before {
		earlier[withoutEnd(b)] = b
	}
	for _, b := range made {
		if other, twice := latest[withoutEnd(b)]; !twice || outlasts(b, other) {
			latest[withoutEnd(b)] = b
		}
	}
	o := order{Index: index, Direction: uint8(d), Wait: wait, ForBans: true}
	for key, b := range latest {
		if old, had := earlier[key]; !had || outlasts(b, old) {
			o.Bans = append(o.Bans, banChange{b, old})
		}
	}
	return subject.ofBans().arm(o, watchArgs)
}

func (s Subject) ofBans() Subject {
	s.bans = true
	return s
}

// PendingBans is Pending for bans.
func PendingBans(dev string, d loader.Direction) (deadline time.Time, waiting bool) {
	_, s, err := lookUp(dev, d)
	if err != nil {
		return deadline, false
	}
	return s.ofBans().pending()
}

// undoBans leaves alone a ban that someone has since lifted, or made to last longer.
func (w *watchdog) undoBans(a *loader.Attachment) error {
	current, err := a.Bans()
	if err != nil {
		return err
	}
	changes := map[policer.Ban]banChange{}
	for _, c := range w.Bans {
		changes[withoutEnd(c.Made)] = c
	}
	ours := slices.DeleteFunc(current, func(b policer.Ban) bool {
		c, made := changes[withoutEnd(b)]
		return !made || outlasts(b, c.Made)
	})
	for _, b := range ours {
		if earlier := changes[withoutEnd(b)].Earlier; earlier.Prefix.IsValid() {
			w.earlierBans = append(w.earlierBans, earlier)
		}
	}
	if !w.ticket.rename(waitingFile, undoingFile) {
		return errCalledOff
	}
	if err := a.Unban(ours...); err != nil {
		return err
	}
	return a.Ban(w.earlierBans...)
}
