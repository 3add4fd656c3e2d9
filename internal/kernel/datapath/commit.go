//go:build linux

package datapath

import (
	"cmp"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/core/table"
)

// Commit makes the change. Neither packets nor readers see any of it before its last step.
func (c *Change) Commit() error {
	if c.IsEmpty() {
		return nil
	}
	revision, epoch := c.journal.committed()
	c.bounds.Epoch = table.NextEpoch(cmp.Or(c.bounds.Epoch, epoch))
	if err := c.d.setBounds(c.bounds); err != nil {
		return err
	}
	if err := c.write(revision); err != nil {
		return err
	}
	c.journal.commit(c.books.Begun, c.bounds.Epoch)
	c.finishPools()
	return nil
}

func (c *Change) write(revision uint32) error {
	atomic.StoreUint32(&c.books.Begun, revision+uint32(len(c.encoded)))
	copy(c.journal.edits()[revision:], c.encoded)
	if len(c.edits) > 0 {
		if err := c.writeOverrides(); err != nil {
			return err
		}
	}
	// These come last, since packets go on changing the state that they copy.
	c.writePools()
	return nil
}

func (c *Change) writeOverrides() error {
	books := c.books
	books.Write(&c.batch)
	for _, edit := range c.edits {
		for i := range edit.Removed {
			books.Remove(&edit.Removed[i])
		}
		copy(books.Promised[edit.Rule], c.promised[edit.Rule])
		accounts, memory, err := c.accountsOf(edit.Rule)
		if err != nil {
			return err
		}
		for ; books.Accounts[edit.Rule] < c.accounts[edit.Rule]; books.Accounts[edit.Rule]++ {
			memory.reach(unsafe.Pointer(&accounts.Memory[int(books.Accounts[edit.Rule])<<accounts.EntryShift]), 1<<accounts.EntryShift)
			accounts.Clear(int(books.Accounts[edit.Rule]))
		}
	}
	books.Limits = c.firstLimit + uint32(copy(c.limits[c.firstLimit:], c.newLimits))
	for _, id := range c.usedIDs {
		books.LimitInUse[id] = true
	}
	shortcuts, err := c.d.shortcuts()
	if err != nil {
		return err
	}
	for key, staged := range c.terms {
		shortcuts.note(&key, &staged.Terms)
		o := valueAt[override](c.overrides, staged.index)
		side := o.Latest&1 ^ 1
		o.Sides[side] = staged.Terms
		atomic.StoreUint32(&o.Latest, books.Begun<<1|side)
	}
	if err := c.d.addKeys(c.newKeys, books.Keys); err != nil {
		return err
	}
	books.Keys += uint32(len(c.newKeys))
	return nil
}
