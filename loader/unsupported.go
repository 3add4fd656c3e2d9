//go:build !linux

package loader

import (
	"errors"
	"net/netip"
	"time"

	"github.com/weir/weir/internal/errs"
	"github.com/weir/weir/policer"
)

var errNeedsLinux = errs.Of(errors.ErrUnsupported,
	"policing in the kernel needs Linux; `weir check` and `weir replay` with the userspace engine work here")

// An Attachment is a policy on an interface. Only Linux has any.
type Attachment struct{ operations }

// An Engine judges packets in the kernel. Only Linux has any.
type Engine struct{ operations }

// Attach needs Linux.
func Attach(string, *policer.Policy, Options) (*Attachment, error) { return nil, errNeedsLinux }

// AttachTogether needs Linux.
func AttachTogether([]string, *policer.Policy, Options) (*Attachment, error) {
	return nil, errNeedsLinux
}

// Join needs Linux.
func (*Attachment) Join(string) error { return errNeedsLinux }

// Together needs Linux.
func (*Attachment) Together() bool { return false }

// Interfaces needs Linux.
func (*Attachment) Interfaces() ([]string, error) { return nil, errNeedsLinux }

// Open needs Linux.
func Open(string, Direction) (*Attachment, error) { return nil, errNeedsLinux }

// List needs Linux.
func List() ([]*Attachment, error) { return nil, errNeedsLinux }

// NewEngine needs Linux.
func NewEngine(*policer.Policy, Hook) (*Engine, error) { return nil, errNeedsLinux }

// Info needs Linux.
func (*Attachment) Info() (Info, error) { return Info{}, errNeedsLinux }

// Notes needs Linux.
func (*Attachment) Notes() []string { return nil }

// Warnings needs Linux.
func (*Attachment) Warnings() ([]Warning, error) { return nil, errNeedsLinux }

// OnWait needs Linux.
func (*Attachment) OnWait(func(holder string, waited time.Duration) error) {}

// UpdateOverrides needs Linux.
func (*Attachment) UpdateOverrides(map[string][]string, func(*policer.Policy) error) error {
	return errNeedsLinux
}

// Explain needs Linux.
func (*Attachment) Explain(netip.Addr) (Explanation, error) { return Explanation{}, errNeedsLinux }

// Protected needs Linux.
func (*Attachment) Protected() ([]netip.Prefix, error) { return nil, errNeedsLinux }

// Detach needs Linux.
func (*Attachment) Detach() error { return errNeedsLinux }

// Judge needs Linux.
func (*Engine) Judge(policer.Packet) (policer.Decision, error) {
	return policer.Decision{}, errNeedsLinux
}

// operations are the methods that Attachment and Engine share.
type operations struct{}

func (operations) Policy() (*policer.Policy, error)                  { return nil, errNeedsLinux }
func (operations) Update(func(*policer.Policy) error) error          { return errNeedsLinux }
func (operations) Stats() (policer.Stats, error)                     { return policer.Stats{}, errNeedsLinux }
func (operations) Flows(string, func(policer.FlowStats) error) error { return errNeedsLinux }
func (operations) Reset(string, ...policer.Flow) error               { return errNeedsLinux }
func (operations) Close() error                                      { return nil }

// Retain needs Linux.
func (*Attachment) Retain() error { return errNeedsLinux }
