package service

import (
	"slices"
	"sync"

	"github.com/weir/weir/loader"
)

// maxDeleted bounds the descriptors that interfaces which never return can take.
const maxDeleted = 256

// deletedInterfaces has the handles of the last to be deleted. Without a state folder, only those
// still lead to their live changes and bans.
type deletedInterfaces struct {
	mu          sync.Mutex
	oldestFirst []deletedInterface
}

type deletedInterface struct {
	side
	handle *loader.Attachment
}

// keep takes a handle over. It may be nil.
func (d *deletedInterfaces) keep(s side, handle *loader.Attachment) {
	if handle == nil {
		return
	}
	_, _ = handle.Stats() // A read that fails makes the handle let go of the tables, which may be large.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.oldestFirst = append(d.oldestFirst, deletedInterface{s, handle})
	if len(d.oldestFirst) > maxDeleted {
		_ = d.oldestFirst[0].handle.Close() // The handle has nothing to release on the interfaces.
		d.oldestFirst = slices.Delete(d.oldestFirst, 0, 1)
	}
}

// take gives a handle up, or returns nil.
func (d *deletedInterfaces) take(s side) *loader.Attachment {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.oldestFirst, func(other deletedInterface) bool { return other.side == s })
	if i < 0 {
		return nil
	}
	handle := d.oldestFirst[i].handle
	d.oldestFirst = slices.Delete(d.oldestFirst, i, i+1)
	return handle
}
