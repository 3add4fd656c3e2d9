package crossing

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	policyFile = "policy.yaml"
	// reloaded begins the line for a reload that reached every interface.
	reloaded = "msg=reloaded "
)

var (
	ready       = regexp.MustCompile(`msg=ready `)
	reloadEnded = regexp.MustCompile(`msg="?reload(ed| failed).*`)
)

// awaitLog returns the first match in what the service logs after do begins.
func (r *run) awaitLog(pattern *regexp.Regexp, do func()) (match string) {
	seen := len(r.service.log())
	do()
	r.await(fmt.Sprint(pattern, " in the service's log"), func() bool {
		match = pattern.FindString(r.service.log()[seen:])
		if match == "" && r.service.hasEnded() {
			r.t.Fatalf("the service has ended:\n%s", r.service.log())
		}
		return match != ""
	})
	return match
}

func (r *run) startService() {
	c := command{words: []string{"run", "eth*", "--" + r.direction, "--hook", r.hook, "-f", policyFile, "--state", "state"}}
	if r.together {
		c = c.with("--together")
	}
	r.service = r.start(c, " & service=$!; sleep 1")
	r.await("the service to be ready", func() bool { return r.service.hasEnded() || ready.MatchString(r.service.log()) })
	if r.service.hasEnded() {
		r.t.Fatalf("the service did not start:\n%s", r.service.log())
	}
	r.applyFile()
}

// applyFile does to the model what a reload or a start does: the file replaces what ran, and no change to that waits any more.
func (r *run) applyFile() {
	for _, a := range r.attachments() {
		a.setPolicy(r.file)
		a.policyWaits = false
	}
	for _, l := range r.links {
		r.serve(l)
	}
}

// serve does to the model what the service does for an interface without a policy.
func (r *run) serve(l *link) {
	switch all := r.attachments(); {
	case l.attachment != nil:
	case r.together && len(all) > 0:
		l.attachment = all[0]
	default:
		l.attachment = newAttachment(r.file, r.together)
	}
}

func (r *run) signalService(s syscall.Signal) {
	r.note("kill -%s $service; sleep 1", unix.SignalName(s)[len("SIG"):])
	r.service.signal(s)
}

// reload expects every interface to take the file.
func (r *run) reload(do func()) {
	if line := r.awaitLog(reloadEnded, do); !strings.HasPrefix(line, reloaded) {
		r.t.Fatalf("a policy that fits was not reloaded: %s", line)
	}
	r.applyFile()
}

func (r *run) writeFile(p *policy) func() {
	return func() {
		r.save(policyFile, r.speller.policyFile(p))
		r.note("sleep 1")
	}
}

// reloadAnother writes a policy that fits and is not the file's, since a file that is only touched changes nothing.
func (r *run) reloadAnother() {
	before := r.file
	for reflect.DeepEqual(r.file.parsed(), before.parsed()) || r.meaning(r.file.parsed()) == r.meaning(before.parsed()) {
		r.file = r.nextPolicy(before, true, r.links...)
	}
	r.reload(r.writeFile(r.file))
}

// makeFileFit is for steps that apply the file afresh. An interface that refused it would be tried again at a time of the service's own.
func (r *run) makeFileFit() {
	if r.misfits(nil, r.file, r.links...) != nil {
		r.reloadAnother()
	}
}

func (r *run) hangUp(*link) {
	r.makeFileFit()
	r.reload(func() { r.signalService(syscall.SIGHUP) })
}

// changeFile sometimes writes a file first that is bad, or that no interface takes. That must change nothing.
func (r *run) changeFile(*link) {
	if r.draw.chance(4) {
		bad := r.file.clone()
		bad.rules = append(bad.rules, &rule{name: "bad", keys: settings{"per": "src", "rate": "1000B/day"}})
		bad.rules[len(bad.rules)-1].keys["burst"] = oneOf(r.draw, "1000B", "5")
		if line := r.awaitLog(reloadEnded, r.writeFile(bad)); strings.HasPrefix(line, reloaded) {
			r.t.Fatalf("a bad policy was reloaded: %s", line)
		}
		r.check()
	}
	r.reloadAnother()
}

func (r *run) restart(l *link) {
	signal := oneOf(r.draw, syscall.SIGUSR2, syscall.SIGKILL, syscall.SIGTERM)
	r.makeFileFit()
	if signal == syscall.SIGTERM {
		for _, l := range r.links {
			r.confirmAny(l)
		}
	}
	r.signalService(signal)
	if status := r.service.wait(); status != 0 && signal != syscall.SIGKILL {
		r.t.Fatalf("the service exited with %d:\n%s", status, r.service.log())
	}
	if signal != syscall.SIGTERM {
		r.make(r.anyChange(l))
		r.check()
		r.startService()
		return
	}
	// A stop detaches, and only the bans come back.
	saved := map[*link]bans{}
	for _, l := range r.links {
		saved[l], l.attachment = l.attachment.bans, nil
	}
	r.check()
	r.startService()
	for _, l := range r.links {
		l.attachment.setBans(saved[l])
	}
}

// addInterface uses a name again only in a team. Alone, it would get back the bans that the service had found time to save.
func (r *run) addInterface(*link) {
	r.linksAdded++
	name := fmt.Sprint("eth", len(linkNames)+r.linksAdded)
	if r.together {
		taken := names(r.links)
		name = linkNames[slices.IndexFunc(linkNames, func(name string) bool { return !slices.Contains(taken, name) })]
	}
	r.serve(r.addLink(name))
	r.note("sleep 1")
	r.await(name+" to be policed", func() bool { return r.statuses()[name].Hook != "" })
}

func (r *run) deleteInterface(l *link) {
	r.confirmAny(l)
	r.deleteWire(l.name)
	r.links = slices.DeleteFunc(r.links, func(other *link) bool { return other == l })
}
