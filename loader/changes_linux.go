package loader

import (
	"time"

	"github.com/weir/weir/internal/live"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/policer"
)

// Changes returns the live changes to the policy that still hold. Applied in order to the policy that was
// attached, they give the one that runs. Of each change there remains what no later one has replaced.
func (a *Attachment) Changes() (changes []policer.Change, err error) {
	err = a.readRecord(func(r store.Record, _ store.Head) error {
		log := live.NewLog(r, 0, time.Now())
		changes = log.Changes()
		return log.Err()
	})
	return changes, err
}

// LiveStatus does not read the changes.
func (a *Attachment) LiveStatus() (status LiveStatus, err error) {
	err = a.readRecord(func(r store.Record, head store.Head) (err error) {
		now := time.Now()
		status.Deadline = head.Deadline
		if head.BansDeadline.After(now) {
			status.BansDeadline = head.BansDeadline
		}
		status.Changes, err = r.Count(now)
		return err
	})
	return status, err
}

// BanOwners returns those who have a ban of just this prefix and side.
func (a *Attachment) BanOwners(b policer.Ban) (owners []string, err error) {
	err = a.readRecord(func(r store.Record, _ store.Head) (err error) {
		owners, err = r.Owners(b, time.Now())
		return err
	})
	return owners, err
}
