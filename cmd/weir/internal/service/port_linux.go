package service

import (
	"errors"
	"log/slog"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	firstRetry = time.Second
	lastRetry  = time.Minute
)

// A port is an interface that should be policed.
type port struct {
	name string
	// attachment is nil until the interface has taken a policy.
	attachment *loader.Attachment
	tables     *tableUse
	// current says that the interface has taken the wanted policy.
	current bool

	// refusal is why it has not.
	refusal error
	logged  bool
	backoff time.Duration
	retryAt time.Time
}

// apply attaches, adopts or updates, whichever it takes.
func (p *port) apply(policy *policer.Policy, options loader.Options, log *slog.Logger) error {
	event := "updated"
	if p.attachment != nil {
		// By handle, since the name may by now be another interface's.
		replace := func(running *policer.Policy) error { *running = *policy.Clone(); return nil }
		if err := p.attachment.Update(replace); err != nil {
			return err
		}
	} else {
		event = "attached"
		options.Approve = func(plan loader.Plan) error {
			if plan.Attached {
				event = "adopted"
			}
			return nil
		}
		attachment, err := loader.Attach(p.name, policy, options)
		if err != nil {
			return err
		}
		p.attachment, p.tables = attachment, new(tableUse)
	}
	if info, err := p.attachment.Info(); err == nil {
		log.Info(event, "interface", p.name, "direction", info.Direction, "hook", info.Hook)
	}
	for _, note := range p.attachment.Notes() {
		log.Info("note", "interface", p.name, "text", note)
	}
	return nil
}

// refused puts the next try off.
func (p *port) refused(err error) {
	p.logged = p.logged && p.refusal != nil && p.refusal.Error() == err.Error()
	p.refusal = err
	p.backoff = min(max(2*p.backoff, firstRetry), lastRetry)
	p.retryAt = time.Now().Add(p.backoff)
}

// logRefusal logs a reason only once, however often it is given.
func (p *port) logRefusal(log *slog.Logger) {
	if p.refusal != nil && !p.logged {
		log.Error("policy refused", "interface", p.name, "error", p.refusal)
		p.logged = true
	}
}

// release gives the attachment up, and with detach ends the policing too.
func (p *port) release(detach bool, log *slog.Logger) error {
	if p.attachment == nil {
		return nil
	}
	var err error
	if detach {
		if err = p.attachment.Detach(); err == nil {
			log.Info("detached", "interface", p.name)
		}
	}
	return errors.Join(err, p.attachment.Close())
}
