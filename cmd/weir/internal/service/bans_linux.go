package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/cmd/weir/internal/state"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A banCopy is the copy of one attachment's bans in the state folder. A nil one does nothing.
//
// The copy says which list in the kernel it was taken from. While that list runs, the kernel is
// right, so a ban that was lifted while the service was down stays lifted. Any other list is new, as
// after a reboot, and gets the copy's bans before it may replace them.
type banCopy struct {
	store *store
	key   string

	mu               sync.Mutex
	hasRead, retired bool
	// list is the one that has all of the copy's bans, or 0 if the copy has none.
	list uint64
	// saved is the revision that the copy has.
	saved loader.BansRevision
}

func (b *banCopy) name() copyName { return copyName{"bans", b.key} }

// needsRestore reports whether the copy may have bans that the running list never got.
func (b *banCopy) needsRestore(now loader.BansRevision) bool {
	return !b.hasRead || b.list != 0 && b.list != now.List
}

// restore returns how many bans it made.
func (b *banCopy) restore(attachment *loader.Attachment) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, err := attachment.BansRevision()
	if err != nil || !b.needsRestore(now) {
		return 0 // The next save reports an error that lasts.
	}
	stored, err := b.store.folder.Bans(b.key)
	b.store.noteDamage(err)
	b.hasRead, b.list, b.saved = true, stored.List, loader.BansRevision{}
	if !b.needsRestore(now) {
		return 0
	}
	start := time.Now()
	bans := slices.DeleteFunc(stored.Bans, func(ban policer.Ban) bool { return !ban.Until.IsZero() && ban.Until.Before(start) })
	err = attachment.Ban(bans...)
	if err == nil {
		now, err = attachment.BansRevision()
	}
	if err != nil {
		if !vanished(err) && !errors.Is(err, context.Canceled) {
			b.store.note(b.name(), fmt.Errorf("cannot restore the bans: %w", err))
		}
		return 0
	}
	b.list = now.List
	if len(bans) == 0 {
		b.store.note(b.name(), b.store.folder.SaveBans(b.key, state.Bans{}))
	}
	return len(bans)
}

// save reads the bans only if they have changed.
func (b *banCopy) save(attachment *loader.Attachment) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now, err := attachment.BansRevision()
	if b.retired || err == nil && (b.needsRestore(now) || now == b.saved) {
		return
	}
	if err == nil {
		err = b.write(attachment, now)
	}
	if !vanished(err) {
		b.store.note(b.name(), err)
	}
}

func (b *banCopy) write(attachment *loader.Attachment, revision loader.BansRevision) error {
	bans, err := attachment.Bans()
	if err != nil {
		return err
	}
	// The bans may be those of an attachment that has taken this one's place meanwhile.
	if after, err := attachment.BansRevision(); err != nil || after.List != revision.List {
		return err
	}
	if err := b.store.folder.SaveBans(b.key, state.Bans{List: revision.List, Bans: bans}); err != nil {
		return err
	}
	b.list, b.saved = revision.List, revision
	if len(bans) == 0 {
		b.list = 0
	}
	return b.store.moveBans(revision.List, b.key)
}

// close ends the saving, so that a group that takes over has the file to itself.
func (b *banCopy) close() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired = true
	b.store.forget(func(name copyName) bool { return name == b.name() })
}

// moveBans removes the copy that a list had under another key, as before a rename. That one would
// bring back bans that have been lifted since, if the old name returned.
func (s *store) moveBans(list uint64, key string) error {
	s.mu.Lock()
	former, known := s.banKeys[list]
	for other, itsKey := range s.banKeys {
		if itsKey == key {
			delete(s.banKeys, other)
		}
	}
	if list != 0 {
		s.banKeys[list] = key
	}
	s.mu.Unlock()
	if !known || former == key {
		return nil
	}
	return s.folder.SaveBans(former, state.Bans{})
}
