package crossing

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// The state folder is on a small disk of its own.
const disk, stateFolder = "disk", "disk/state"

func (h *host) mountDisk() {
	const options = "size=16m,mode=0700"
	path := filepath.Join(h.dir, disk)
	h.note("mkdir %s; mount -t tmpfs -o %s none %[1]s", disk, options)
	h.must(os.Mkdir(path, 0o700))
	h.must(unix.Mount("none", path, "tmpfs", 0, options))
	h.t.Cleanup(func() {
		// A process that still waits to undo a change would write the state folder again, under the mount point.
		_, err := h.output(command{words: []string{"detach", "--all"}})
		h.must(errors.Join(err, unix.Unmount(path, unix.MNT_DETACH)))
	})
}

// fillDisk leaves so many pages free, and returns what makes room again.
func (h *host) fillDisk(pages int) (free func()) {
	const name = disk + "/ballast"
	left := int64(pages * os.Getpagesize())
	h.note("cat /dev/zero > %s; truncate -s -%d %[1]s", name, left)
	ballast, err := os.Create(filepath.Join(h.dir, name))
	h.must(err)
	defer ballast.Close()
	var size int64
	for zeros := make([]byte, 1<<20); err == nil; {
		var n int
		n, err = ballast.Write(zeros)
		size += int64(n)
	}
	if !errors.Is(err, unix.ENOSPC) {
		h.must(err)
	}
	h.must(ballast.Truncate(max(0, size-left)))
	return func() {
		h.note("rm %s", name)
		h.must(os.Remove(ballast.Name()))
	}
}

// cutPower ends the service and all that is in the kernel. The detach also ends the processes that wait to undo a change.
func (r *run) cutPower() {
	r.signalService(syscall.SIGKILL)
	r.service.wait()
	r.weir(command{words: []string{"detach", "--all"}})
	for _, l := range r.links {
		r.unserve(l)
	}
}

// liveChange draws one that the service's start leaves as it is, which an attach is not.
func (r *run) liveChange(l *link) change {
	for {
		c := oneOf(r.draw, r.anyChange, r.anyChange, r.anyChange, r.unban, func(l *link) change { return r.revert(l, r.draw.owner()) })(l)
		if c.words[0] != "attach" {
			return c
		}
	}
}

func (r *run) cutPowerInAWrite(l *link) {
	// Then the start changes nothing, and whatever differs afterwards is the command's doing.
	if a := l.attachment; a.policyWaits || a.bansWait {
		r.confirm(l)
	}
	if slices.ContainsFunc(r.attachments(), r.hasOtherFile) {
		r.hangUp(l)
	}
	r.cutPowerAt(r.liveChange(l), oneOf(r.draw, 1+r.draw.IntN(20), 1+r.draw.IntN(60), math.MaxInt))
}

// cutPowerAt wants a command that exited with 0 to hold, one that was refused not to, and one that was killed to hold whole or not at all.
func (r *run) cutPowerAt(c change, write int) (wasKilled, holds bool) {
	before := r.visible(c.link)
	t := r.killAtWrite(c.command, write)
	wasKilled = t.status < 0
	holds = !wasKilled && r.accepts(c.line(""), t.status, t.output, c.refusals)
	if holds && len(t.unsynced) > 0 {
		r.t.Fatalf("%s exited with 0 and has not synced %v", c.line(""), t.unsynced)
	}
	r.makeRoomToStart()
	r.cutPower()
	r.startService()
	if wasKilled {
		r.tally.kills++
		holds = mayHold(c.refusals) && r.visible(c.link) != before
	}
	if holds {
		r.commit(c)
		r.startAfresh(c.link)
	}
	if wasKilled && !holds && c.live == nil {
		// It may still have been made, as with a ban under a longer one of another owner.
		r.check()
		r.make(c)
	}
	return wasKilled, holds
}

// writeToFullDisk wants each change to be made and saved, or refused and not made.
func (r *run) writeToFullDisk(l *link) {
	free := r.fillDisk(oneOf(r.draw, 0, 0, r.draw.IntN(16)))
	for range 3 {
		c := r.liveChange(l)
		c.refusals = append(c.refusals, diskFull)
		if p := r.start(c.command, ""); p.succeeded(c.refusals...) {
			r.commit(c)
		} else if regexp.MustCompile(diskFull.words).MatchString(p.log()) {
			r.tally.unsaved++
		}
		r.checkShow()
		r.checkBans()
	}
	free()
	if r.draw.chance(2) {
		r.makeRoomToStart()
		r.cutPower()
		r.startService()
	}
}

// TestPowerCutAtEveryWrite goes on until the command gets to its end.
func TestPowerCutAtEveryWrite(t *testing.T) {
	testnet.RequireRoot(t)
	r := newIdleRun(newHost(t, program(t)), 1, &tally{verdicts: map[policer.Verdict]int{}})
	l := r.addLink(linkNames[0])
	flow := r.draw.flow(&rule{keys: settings{"per": "src"}})
	r.serveFile(&policy{rules: []*rule{{
		name: "r0", keys: settings{"per": "src", "rate": "5/day"}, overrides: []override{{flow, settings{"rate": "9/day"}}},
	}}})
	r.make(r.ban(l))
	outcomes := map[bool]int{}
	for write, wasKilled := 1, true; wasKilled; write++ {
		owner := fmt.Sprint("o", write)
		e := edit{rule: "r0", owner: owner, flows: []policer.Flow{flow}, keys: settings{"rate": perDay(false, 10+write)}}
		b := banEdit{owner: owner}
		b.all, _ = policer.ParseBans(fmt.Sprint("203.0.113.", write))
		c := r.edits(l, r.on("batch", l), e)
		c.input, c.bans = line(r.speller.words(e))+line(b.words()), b.appliedTo(l.attachment.bans, r.deadline())
		var holds bool
		wasKilled, holds = r.cutPowerAt(c, write)
		outcomes[holds]++
		r.checkShow()
		r.checkBans()
	}
	r.check()
	if outcomes[false] == 0 || outcomes[true] < 2 {
		t.Errorf("the cuts did not fall on both sides of the saving: %v", outcomes)
	}
	t.Logf("the change was lost %d times, and held %d times", outcomes[false], outcomes[true])
}
