package crossing

import (
	"fmt"
	"slices"
	"syscall"
	"time"
)

// changeOnTrial draws a change with --confirm.
func (r *run) changeOnTrial(l *link, wait time.Duration) change {
	r.trial = wait
	c := r.anyChange(l)
	r.trial = 0
	c.command = c.with("--confirm", fmt.Sprint(wait.Seconds(), "s"))
	if a := l.attachment; a != nil && (c.live != nil && a.policyWaits || c.bans != nil && a.bansWait) {
		c.refusals = append(c.refusals, earlierWaits)
	}
	return c
}

// changeToConfirm leaves the change waiting through the steps that follow.
func (r *run) changeToConfirm(l *link) {
	c := r.changeOnTrial(l, 2*time.Hour)
	if r.make(c) {
		a := l.attachment
		a.policyWaits, a.bansWait = a.policyWaits || c.live != nil, a.bansWait || c.banned
	}
}

func (r *run) confirm(l *link) {
	a := l.attachment
	if a.policyWaits || a.bansWait {
		r.weir(r.on("confirm", l))
	} else {
		r.weir(r.on("confirm", l), nothingWaits)
	}
	a.policyWaits, a.bansWait, a.live = false, false, a.live.confirmed()
	a.setBans(a.bans.confirmed())
}

// changeAndLapse may make another change meanwhile, which must stay, or a reload, which must not call off the undoing.
func (r *run) changeAndLapse(l *link) {
	const wait = time.Second
	a := l.attachment
	c := r.changeOnTrial(l, wait)
	// The host may have undone it before the model could ask which changes it had ended.
	for c.live != nil && c.live.invalidRules() != nil {
		c = r.changeOnTrial(l, wait)
	}
	p := r.start(c.command, "")
	if !p.succeeded(c.refusals...) {
		return
	}
	over := time.Now().Add(wait)
	if a != nil && c.live != nil {
		c.live.onTrial = false
		a.setLive(c.live)
	}
	if a != nil {
		r.meanwhile(l, c)
	}
	r.note("sleep 2")
	p.awaitFamily()
	if c.banned {
		time.Sleep(time.Until(over) + 50*time.Millisecond)
	}
	if a != nil && c.live != nil {
		a.setLive(r.resolved(l, a.live.undone()))
	}
}

// meanwhile does something whose result is the same just before the change is undone and just after.
func (r *run) meanwhile(l *link, c change) {
	a := l.attachment
	switch n := r.draw.IntN(3); {
	case n == 0:
		r.make(r.ban(l))
	case n == 1 && r.file != nil && c.words[0] != "attach" && !slices.ContainsFunc(r.attachments(), r.hasOtherFile) && r.fits(r.file) &&
		r.misfits(nil, a.live.undone().running, r.team(l)...) == nil:
		r.reload(func() { r.signalService(syscall.SIGHUP) })
	case n == 2 && r.misfits(nil, a.policy, r.team(l)...) == nil && c.live != nil && c.words[0] != "attach":
		e := edit{owner: "meanwhile", keys: settings{"monitor": "true"}}
		if !a.policy.keys.has("monitor") && !a.live.undone().running.keys.has("monitor") {
			change := r.edit(l, e)
			change.refusals = []refusal{stillBelowMTU}
			r.make(change)
		}
	}
}

func (r *run) hasOtherFile(a *attachment) bool { return a.live.file != r.file }

// awaitEnds sends nothing while the override and the ban last, since a slow machine could not say whether they still do.
func (r *run) awaitEnds(l *link) {
	a := l.attachment
	e := r.draw.edit(a.live, []editKind{setFlowForASecond})
	isMade := r.make(r.edit(l, e))
	brief, _ := r.draw.bans()
	r.weir(r.on("ban", l).with(brief[0].Prefix.String(), "--for", "1s"))
	// Ends are rounded up to a whole second.
	r.note("sleep 2")
	time.Sleep(2*time.Second + 50*time.Millisecond)
	if isMade {
		// Another timed override, which that one lay over, comes back with the next writer.
		r.catchUp(l)
		a.setLive(a.live.after(e.keys["until"]))
	}
}

// catchUp is a writer that changes nothing, and so only finishes what is left to do.
func (r *run) catchUp(l *link) { r.weir(r.on("unban", l).with("198.51.100.1")) }

// visible is all that the host says of a link's policy and bans.
func (r *run) visible(l *link) string {
	return fmt.Sprint(r.shown(l), string(r.query(r.on("changes", l))), string(r.query(r.on("bans", l))))
}

// killCommand expects all of the change or none of it, once the next writer has been.
func (r *run) killCommand(l *link) {
	c, before := r.anyChange(l), r.visible(l)
	after := time.Duration(r.draw.Float64() * float64(r.lastChangeTook))
	p := r.start(c.command, fmt.Sprintf(" & sleep %.3f; kill -KILL $!", after.Seconds()))
	select {
	case <-p.done:
	case <-time.After(after):
		p.signal(syscall.SIGKILL)
	}
	if p.wait() >= 0 {
		if p.succeeded(c.refusals...) {
			r.commit(c)
		}
		return
	}
	r.tally.kills++
	r.catchUp(l)
	if mayHold(c.refusals) && r.visible(l) != before {
		r.commit(c)
		return
	}
	// It may still have been made, as with a ban under a longer one of another owner.
	r.check()
	r.make(c)
}
