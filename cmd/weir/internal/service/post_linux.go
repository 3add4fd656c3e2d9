package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// maxDetachWait is how long an agent that leaves waits for another writer.
const maxDetachWait = 5 * time.Second

// A post is one direction of one interface that a duty selects.
type post struct {
	*agent
	index       int
	reservation io.Closer
	subject     rollback.Subject
	// waited is how long it has tried to join a team while another writer had the lock.
	waited time.Duration
}

// serve returns when ctx has ended and the interface is given up.
func (p *post) serve(ctx context.Context) error {
	defer p.unreserve()
	var err error
	if team := p.duty.team; team != nil {
		err = p.serveIn(ctx, team)
	} else {
		err = (&keeper{agent: p.agent, ward: p}).run(ctx)
	}
	if errors.Is(context.Cause(ctx), loader.ErrNoInterface) {
		p.subject.Forget()
	}
	return err
}

// reserve keeps a second weir run off the interface, since each would undo the other.
func (p *post) reserve() error {
	if p.reservation != nil {
		return nil
	}
	key, err := rundir.Key(p.index)
	if err != nil {
		return err
	}
	if p.subject, err = rollback.SubjectAt(p.index, p.duty.Direction); err != nil {
		return err
	}
	hold, err := rundir.System.Hold(fmt.Sprintf("service-%x-%v", key, p.duty.Direction))
	if held, ok := errors.AsType[rundir.HeldError](err); ok {
		return fmt.Errorf("%s %v: another weir run serves it, %s: stop that one, or select other interfaces",
			p.interfaceName(), p.duty.Direction, held.Holder)
	}
	if err == nil {
		p.reservation = hold
	}
	return err
}

func (p *post) unreserve() {
	if p.reservation != nil {
		_ = p.reservation.Close() // The file holds nothing that could be lost.
	}
}

func (p *post) attach(policy *policer.Policy, o loader.Options) (*loader.Attachment, error) {
	if _, err := p.leaveStrangers(); err != nil {
		return nil, err
	}
	name, approve := p.interfaceName(), o.Approve
	o.Approve = func(plan loader.Plan) error {
		if !linkHasName(p.index, name) {
			return errOvertaken
		}
		return approve(plan)
	}
	return loader.Attach(name, policy, o)
}

// leaveStrangers detaches the interface if it is together with others under a duty that is not its
// own, or under none: a policy for it would be theirs too. It returns those with which it stays.
func (p *post) leaveStrangers() (teammates []string, err error) {
	own, err := p.open()
	if err != nil {
		return nil, unlessVanished(err)
	}
	defer own.Close()
	names, err := own.Interfaces()
	if err != nil || len(names) == 1 || p.heirOf(names, p.duty.Direction) == p.duty {
		return names, unlessVanished(err)
	}
	p.log().Info("no longer together with the others, so its flows start afresh")
	return nil, detachSoon(own)
}

// open returns a handle on whatever the interface runs, under any name that it has by now.
func (p *post) open() (*loader.Attachment, error) {
	name, err := linkName(p.index)
	if err != nil {
		return nil, err
	}
	own, err := loader.Open(name, p.duty.Direction)
	if err == nil && !linkHasName(p.index, name) {
		_ = own.Close()
		return nil, errOvertaken
	}
	return own, err
}

func (p *post) detach(own *loader.Attachment) error {
	if err := detachSoon(own); err != nil {
		return err
	}
	p.log().Info("detached")
	// A watchdog that still waited would undo the next attach instead.
	if ticket := p.subject.Ticket(); ticket != nil {
		defer ticket.Close()
		ticket.CallOff()
	}
	p.subject.Forget()
	return nil
}

func detachSoon(own *loader.Attachment) error {
	own.OnWait(func(holder string, waited time.Duration) error {
		if waited > maxDetachWait {
			return fmt.Errorf("it stays attached, because it is locked by %s: use weir detach once that has ended", holder)
		}
		return nil
	})
	return own.Detach()
}

func unlessVanished(err error) error {
	if vanished(err) {
		return nil
	}
	return err
}

func (p *post) subjects() []rollback.Subject { return []rollback.Subject{p.subject} }
func (p *post) isGone() bool                 { return linkIsGone(p.index) }
func (p *post) bansKey() string              { return fmt.Sprint(p.duty.Direction, " ", p.interfaceName()) }
