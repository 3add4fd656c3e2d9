//go:build !linux

package loader

import (
	"net/netip"

	"github.com/weir/weir/policer"
)

func (operations) Ban(...policer.Ban) error   { return errNeedsLinux }
func (operations) Unban(...policer.Ban) error { return errNeedsLinux }

// Bans needs Linux.
func (*Attachment) Bans() ([]policer.Ban, error) { return nil, errNeedsLinux }

// BansCovering needs Linux.
func (*Attachment) BansCovering(netip.Addr) ([]policer.Ban, error) { return nil, errNeedsLinux }

// BansRevision needs Linux.
func (*Attachment) BansRevision() (BansRevision, error) { return BansRevision{}, errNeedsLinux }
