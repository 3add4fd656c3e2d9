package crossing

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/weir/weir/internal/dev/oracle"
	"github.com/weir/weir/policer"
)

// An operation is one kind of step. It acts on the host, and does the same to the model.
type operation struct {
	name string
	// command is the subcommand that it crosses, if any.
	command string
	// weight is how often it is drawn, beside the others that are possible.
	weight   int
	possible func(*run, *link) bool
	do       func(*run, *link)
}

func anyLink(*run, *link) bool        { return true }
func isPoliced(_ *run, l *link) bool  { return l.attachment != nil }
func isBare(_ *run, l *link) bool     { return l.attachment == nil }
func byHand(r *run, _ *link) bool     { return r.file == nil }
func byService(r *run, _ *link) bool  { return r.file != nil }
func bareByHand(r *run, l *link) bool { return byHand(r, l) && isBare(r, l) }

var operations = []operation{
	{"set a rule", "set", 10, isPoliced, func(r *run, l *link) { r.make(r.edit(l, r.draw.edit(l.attachment.policy, sets))) }},
	{"set a flow", "set", 14, isPoliced, func(r *run, l *link) { r.make(r.edit(l, r.draw.edit(l.attachment.policy, flowSets))) }},
	{"unset", "unset", 5, isPoliced, func(r *run, l *link) { r.make(r.edit(l, r.draw.edit(l.attachment.policy, unsets))) }},
	{"batch", "batch", 6, isPoliced, func(r *run, l *link) { r.make(r.batch(l)) }},
	{"attach again", "attach", 4, isPoliced, func(r *run, l *link) { r.make(r.attach(l)) }},
	{"ban", "ban", 3, isPoliced, func(r *run, l *link) { r.make(r.ban(l)) }},
	{"unban", "unban", 4, isPoliced, func(r *run, l *link) { r.make(r.unban(l)) }},
	{"reset", "reset", 6, isPoliced, (*run).reset},
	{"capture", "capture", 3, isPoliced, (*run).capture},
	{"inspect", "inspect", 1, isPoliced, (*run).inspect},
	{"list flows", "flows", 1, isPoliced, (*run).listFlows},
	{"change, to be confirmed", "", 3, isPoliced, (*run).changeToConfirm},
	{"confirm", "confirm", 2, isPoliced, (*run).confirm},
	{"change, and do not confirm", "", 2, anyLink, (*run).changeAndLapse},
	{"let an override and a ban end", "", 1, isPoliced, (*run).awaitEnds},
	{"kill a command", "", 4, isPoliced, (*run).killCommand},
	{"new MTU", "", 3, anyLink, (*run).newMTU},

	{"attach", "attach", 15, bareByHand, func(r *run, l *link) { r.make(r.attach(l)) }},
	{"edit a bare interface", "", 1, bareByHand, func(r *run, l *link) { r.weir(r.on("unset", l).with("r0"), notAttached) }},
	{"join", "attach", 5, byHand, (*run).join},
	{"detach", "detach", 2, byHand, (*run).detach},

	{"reload by SIGHUP", "run", 2, byService, (*run).hangUp},
	{"reload a changed file", "run", 4, byService, (*run).changeFile},
	{"restart", "run", 4, byService, (*run).restart},
	{"add an interface", "run", 3, func(r *run, l *link) bool { return byService(r, l) && len(r.links) < 3 }, (*run).addInterface},
	{"delete an interface", "run", 2, func(r *run, l *link) bool { return byService(r, l) && len(r.links) > 1 }, (*run).deleteInterface},
}

// A change is a command, with what should come of it: a policy, or else bans.
type change struct {
	command
	link     *link
	refusals []refusal
	policy   *policy
	bans     bans
}

// commit makes the change to the model.
func (c change) commit() {
	switch {
	case c.link.attachment == nil:
		c.link.attachment = newAttachment(c.policy, false)
	case c.policy != nil:
		c.link.attachment.setPolicy(c.policy)
	default:
		c.link.attachment.setBans(c.bans)
	}
}

func (r *run) make(c change) bool {
	began := time.Now()
	succeeded := r.weir(c.command, c.refusals...)
	if succeeded {
		r.lastChangeTook = time.Since(began)
		c.commit()
	}
	return succeeded
}

func (r *run) edits(l *link, c command, edits ...edit) change {
	next, err := l.attachment.policy.edited(edits...)
	if err != nil {
		r.note("# the model refuses the next: %v", err)
		return change{command: c, link: l, refusals: []refusal{invalid}}
	}
	return change{command: c, link: l, policy: next, refusals: r.misfits(l.attachment.policy, next, r.team(l)...)}
}

func (r *run) edit(l *link, e edit) change {
	words := r.speller.words(e)
	return r.edits(l, r.on(words[0], l).with(words[1:]...), e)
}

// batch ends with an edit that may be invalid, and must then take the others with it.
func (r *run) batch(l *link) change {
	edits := r.draw.validEdits(l.attachment.policy, r.draw.IntN(5))
	soFar, _ := l.attachment.policy.edited(edits...)
	edits = append(edits, r.draw.anyEdit(soFar))
	c := r.on("batch", l)
	for _, e := range edits {
		c.input += shellquote.Join(r.speller.words(e)...) + "\n"
	}
	return r.edits(l, c, edits...)
}

func (l *link) running() *policy {
	if l.attachment == nil {
		return nil
	}
	return l.attachment.policy
}

// nextPolicy draws one for the links. Unless it has to fit them, it now and then does not.
func (r *run) nextPolicy(before *policy, mustFit bool, links ...*link) *policy {
	for mayMisfit := !mustFit && r.draw.chance(6); ; {
		p := r.draw.nextPolicy(before)
		if mayMisfit || r.misfits(nil, p, links...) == nil {
			return p
		}
	}
}

func (r *run) attach(l *link) change {
	return r.attachPolicy(l, r.nextPolicy(l.running(), false, r.team(l)...))
}

func (r *run) attachPolicy(l *link, p *policy) change {
	c := r.on("attach", l).with("--hook", r.hook, "-f", r.newFile(".yaml", r.speller.policyFile(p)))
	return change{command: c, link: l, policy: p, refusals: r.misfits(l.running(), p, r.team(l)...)}
}

// banCommand gives bans of one side and one end as arguments, or else as a list.
func (r *run) banCommand(verb string, l *link, all []policer.Ban, lifetime string) command {
	c := r.on(verb, l)
	if r.draw.chance(3) {
		c = c.with("-")
		for _, ban := range all {
			c.input += ban.String() + "\n"
		}
		return c
	}
	for _, ban := range all {
		c = c.with(ban.Prefix.String())
	}
	if all[0].Dst {
		c = c.with("--dst")
	}
	if lifetime != "" {
		c = c.with("--for", lifetime)
	}
	return c
}

func (r *run) ban(l *link) change {
	more, lifetime := r.draw.bans()
	return change{command: r.banCommand("ban", l, more, lifetime), link: l, bans: l.attachment.bans.with(more...)}
}

func (r *run) unban(l *link) change {
	fewer, _ := r.draw.bans()
	if all := l.attachment.bans.list(); len(all) > 0 && !r.draw.chance(5) {
		fewer = []policer.Ban{oneOf(r.draw, all...)}
	}
	return change{command: r.banCommand("unban", l, fewer, ""), link: l, bans: l.attachment.bans.without(fewer...)}
}

// anyChange draws from the commands that take --confirm.
func (r *run) anyChange(l *link) change {
	switch n := r.draw.IntN(8); {
	case n == 0 || l.attachment == nil:
		return r.attach(l)
	case n == 1:
		return r.batch(l)
	case n < 4:
		return r.ban(l)
	}
	return r.edit(l, r.draw.anyEdit(l.attachment.policy))
}

// waits returns the mark that --confirm on this change sets.
func (c change) waits() *bool {
	if c.bans != nil {
		return &c.link.attachment.bansWait
	}
	return &c.link.attachment.policyWaits
}

func (r *run) withConfirm(c change, wait string) change {
	c.command = c.with("--confirm", wait)
	if c.link.attachment != nil && *c.waits() {
		c.refusals = append(c.refusals, earlierWaits)
	}
	return c
}

// changeToConfirm leaves the change waiting through the steps that follow.
func (r *run) changeToConfirm(l *link) {
	c := r.withConfirm(r.anyChange(l), "30min")
	if r.make(c) {
		*c.waits() = true
	}
}

func (r *run) confirm(l *link) {
	a := l.attachment
	if a.policyWaits || a.bansWait {
		r.weir(r.on("confirm", l))
	} else {
		r.weir(r.on("confirm", l), nothingWaits)
	}
	a.policyWaits, a.bansWait = false, false
}

// confirmAny is for the steps after which the manual does not say whether a change still waits.
func (r *run) confirmAny(l *link) {
	if a := l.attachment; a != nil && (a.policyWaits || a.bansWait) {
		r.confirm(l)
	}
}

func (r *run) changeAndLapse(l *link) {
	before := l.running()
	c := r.withConfirm(r.anyChange(l), "1s")
	p := r.start(c.command, "")
	if !p.succeeded(c.refusals...) {
		return
	}
	r.note("sleep 2")
	p.awaitFamily()
	if before != nil && c.policy != nil {
		c.commit()
		l.attachment.setPolicy(before)
	}
}

// awaitEnds sends nothing while the override and the ban last, since a slow machine could not say whether they still do.
func (r *run) awaitEnds(l *link) {
	a := l.attachment
	if len(a.policy.rules) > 0 {
		e := r.draw.edit(a.policy, []editKind{setFlowForASecond})
		if r.make(r.edit(l, e)) {
			rest := a.policy.clone()
			rule := rest.rules[rest.index(e.rule)]
			rule.overrides = slices.DeleteFunc(rule.overrides, func(o override) bool { return o.keys["until"] == e.keys["until"] })
			a.setPolicy(rest)
		}
	}
	brief, _ := r.draw.bans()
	r.weir(r.on("ban", l).with(brief[0].Prefix.String(), "--for", "1s"))
	// Ends are rounded up to a whole second.
	r.note("sleep 2")
	time.Sleep(2*time.Second + 50*time.Millisecond)
}

// killCommand expects all of the change or none of it.
func (r *run) killCommand(l *link) {
	c := r.anyChange(l)
	after := time.Duration(r.draw.Float64() * float64(r.lastChangeTook))
	p := r.start(c.command, fmt.Sprintf(" & sleep %.3f; kill -KILL $!", after.Seconds()))
	select {
	case <-p.done:
	case <-time.After(after):
		p.signal(syscall.SIGKILL)
	}
	if p.wait() >= 0 {
		if p.succeeded(c.refusals...) {
			c.commit()
		}
		return
	}
	r.tally.kills++
	// The next command finishes a change that has reached only some of the interfaces.
	r.weir(command{words: []string{"status"}})
	mayHold := !slices.ContainsFunc(c.refusals, func(r refusal) bool { return !r.optional })
	switch {
	case c.bans != nil:
		// The manual does not promise that a list of bans is made in one step, so the command is repeated.
		r.make(c)
	case mayHold && r.shown(l) == r.meaning(c.policy.asFile().parsed()):
		c.commit()
	}
}

func (r *run) reset(l *link) {
	a, c := l.attachment, r.on("reset", l)
	if len(a.policy.rules) == 0 || r.draw.chance(3) {
		r.weir(c)
		a.oracles.tell(func(m *oracle.Model) { m.Reset("") })
		return
	}
	i := r.draw.IntN(len(a.policy.rules))
	rule := a.policy.rules[i]
	if !rule.hasFlows() || r.draw.chance(3) {
		r.weir(c.with(rule.name))
		a.oracles.tell(func(m *oracle.Model) { m.Reset(rule.name) })
		return
	}
	name := r.draw.flowName(rule)
	if name.Group != "" && rule.members(name.Group) == nil {
		name = r.draw.flow(rule)
	}
	r.weir(c.with(rule.name, "--flow", name.String()))
	a.oracles.tell(func(m *oracle.Model) {
		for _, flow := range m.Flows(i) {
			if covers(name, flow) || slices.Contains(rule.groupsOf(name), flow) {
				m.Reset(rule.name, flow)
			}
		}
	})
}

func (a *attachment) captureRefusals() []refusal {
	if a.captureKilled {
		return []refusal{captureRuns}
	}
	return nil
}

var capturedVerdict = regexp.MustCompile(`verdict=(pass|mark|delay|drop)`)

// capture runs through a change, and must then hold every packet that it selects, with its verdict.
func (r *run) capture(l *link) {
	a, verdicts := l.attachment, oneOf(r.draw, "pass,mark,delay,drop", "drop", "pass,mark")
	p := r.start(r.on("capture", l).with("-w", "out.pcapng", "--verdict", verdicts), " & capture=$!; sleep 1")
	r.await("the capture to start", func() bool { return p.hasEnded() || strings.Contains(p.log(), "capturing") })
	if p.hasEnded() && !p.succeeded(a.captureRefusals()...) {
		return
	}
	a.captureKilled = false
	clear(r.decided)
	r.checkPackets()
	r.make(r.anyChange(l))
	r.check()
	if r.draw.chance(4) {
		r.note("kill -KILL $capture")
		p.signal(syscall.SIGKILL)
		p.wait()
		a.captureKilled = true
		return
	}
	r.note("kill -TERM $capture; wait $capture")
	p.signal(syscall.SIGTERM)
	if !p.succeeded(heldUp) {
		return
	}
	file, err := os.ReadFile(filepath.Join(r.dir, "out.pcapng"))
	r.must(err)
	var got, want []string
	for _, match := range capturedVerdict.FindAllSubmatch(file, -1) {
		got = append(got, string(match[1]))
	}
	for _, d := range r.decided[a] {
		if strings.Contains(verdicts, d.Verdict.String()) {
			want = append(want, d.Verdict.String())
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the capture has the verdicts\n%v, and the oracle\n%v\n%s", got, want, p.log())
	}
}

// inspect replaces the program twice, and must change nothing by that.
func (r *run) inspect(l *link) {
	r.weir(r.on("inspect", l).with("--for", "1s"), append(l.attachment.captureRefusals(), heldUp)...)
}

func (r *run) listFlows(l *link) {
	var listed []policer.FlowStats
	r.queryJSON(r.on("flows", l), &listed)
	lenient := l.attachment.oracles.lenient
	for i, rule := range l.attachment.policy.rules {
		missing := map[policer.Flow]bool{}
		for _, flow := range lenient.Flows(i) {
			s := lenient.Standing(i, flow)
			if flow.Group == "" && s.Override.Flows == nil && s.Left < s.Allowance {
				missing[flow] = true
			}
		}
		for _, f := range listed {
			if f.Rule == rule.name {
				delete(missing, f.Flow)
			}
		}
		if len(missing) > 0 {
			r.t.Fatalf("weir flows %s lacks %v of rule %s", l.name, slices.Collect(maps.Keys(missing)), rule.name)
		}
	}
}

func (r *run) newMTU(l *link) {
	l.mtu = oneOf(r.draw, defaultMTU, defaultMTU, 2500, 9000)
	r.setMTU(l.name, l.mtu)
}

// join puts the link together with the host's one team. Without a team, it makes the link one.
func (r *run) join(l *link) {
	r.confirmAny(l)
	i := slices.IndexFunc(r.links, func(l *link) bool { return l.attachment != nil && l.attachment.together })
	if i < 0 {
		c := r.attach(l)
		c.command = c.with("--together")
		if r.make(c) {
			l.attachment.together = true
		}
		return
	}
	member := r.links[i]
	team := member.attachment
	file := team.policy.asFile()
	if file.text() != team.policy.text() || r.misfits(nil, file, r.team(member)...) != nil {
		// A command that changed the policy and was refused an interface would be half done.
		if !r.make(r.attachPolicy(member, file)) {
			return
		}
	}
	var refusals []refusal
	if l.attachment != team {
		refusals = r.misfits(nil, file, l)
	}
	if r.weir(r.attachPolicy(member, file).with(l.name, "--together"), refusals...) {
		l.attachment = team
	}
}

func (r *run) detach(l *link) {
	if len(r.team(l)) > 1 {
		r.confirmAny(l)
	}
	r.weir(r.on("detach", l))
	l.attachment = nil
}
