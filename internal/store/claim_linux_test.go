package store

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/live"
	"github.com/weir/weir/policer"
)

// A rig is a database in a folder that Open has had to make.
type rig struct {
	*DB
	t *testing.T
}

func newRig(t *testing.T) rig {
	r := rig{t: t}
	var err error
	r.DB, err = Open(PathIn(filepath.Join(t.TempDir(), "lib", "weir")), OutlastsProcess)
	r.must(err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func alone(name string) Claim {
	return Claim{Direction: "ingress", Names: []string{name}, Interfaces: []string{name}}
}

func together(names string, interfaces ...string) Claim {
	return Claim{Direction: "ingress", Together: true, Names: strings.Split(names, ","), Interfaces: interfaces}
}

func (c Claim) from(running Record) Claim {
	c.Running = &running
	return c
}

func (r rig) claim(c Claim) Record {
	r.t.Helper()
	record, err := r.Claim(c)
	r.must(err)
	return record
}

func hostPrefix(host int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf("192.0.2.%d/32", host))
}

func subjectOf(host int) live.Subject { return live.Subject{Rule: "r", Flow: fmt.Sprint(host)} }

func (r rig) save(record Record, w Write) {
	r.t.Helper()
	w.Now = time.Now()
	_, _, err := record.Save(&w)
	r.must(err)
}

// stopping bans a host, and blocks it with a live change.
func stopping(host int) Write {
	return Write{
		Bans:    []policer.Change{{Op: policer.OpBan, Prefix: hostPrefix(host)}},
		Entries: map[live.Subject][]live.Entry{subjectOf(host): {{Seq: int64(host), Kind: live.Block, Owner: "cli"}}},
		LastSeq: int64(host),
	}
}

func lifting(host int) Write {
	return Write{
		Bans:    []policer.Change{{Op: policer.OpUnban, Prefix: hostPrefix(host)}},
		Entries: map[live.Subject][]live.Entry{subjectOf(host): nil},
	}
}

// expect checks that just these hosts are stopped, each in both ways.
func (r rig) expect(record Record, hosts ...int) {
	r.t.Helper()
	bans, err := record.Bans("", time.Now())
	r.must(err)
	entries, err := record.AllEntries()
	r.must(err)
	isRight := len(bans) == len(hosts) && len(entries) == len(hosts)
	for _, host := range hosts {
		isRight = isRight && slices.Contains(bans, policer.Ban{Prefix: hostPrefix(host)}) && len(entries[subjectOf(host)]) == 1
	}
	if !isRight {
		r.t.Errorf("got %v and %v, want the hosts %v", bans, entries, hosts)
	}
}

func (r rig) count(table string) (rows int) {
	r.t.Helper()
	r.must(r.use(func(q *queries) { q.row("SELECT count(*) FROM " + table).scan(&rows) }))
	return rows
}

func TestClaimGoesByNameAndDirection(t *testing.T) {
	r := newRig(t)
	r.save(r.claim(alone("eth0")), stopping(1))
	egress := alone("eth0")
	egress.Direction = "egress"
	r.expect(r.claim(egress))
	r.expect(r.claim(alone("eth1")))
	r.expect(r.claim(alone("eth0")), 1)
}

func TestClaimFollowsARename(t *testing.T) {
	r := newRig(t)
	running := r.claim(alone("eth0"))
	r.save(running, stopping(1))
	r.save(r.claim(alone("wan")), stopping(2))
	before, err := running.Head()
	r.must(err)
	if got := r.claim(alone("wan").from(running)); got != running {
		t.Error("the running record has been replaced, so a crash now would leave the kernel without one")
	}
	if after, _ := running.Head(); after.Revision == before.Revision {
		t.Error("the revision does not tell the kernel that it is behind")
	}
	r.expect(r.claim(alone("eth0")))
	r.expect(r.claim(alone("wan")), 1, 2)
}

func TestClaimLeavesARecordToTheInterfaceThatTookItAlong(t *testing.T) {
	r := newRig(t)
	c := alone("eth0")
	c.Index = 7
	renamed := r.claim(c)
	r.save(renamed, stopping(1))
	c.Index, c.RunsElsewhere = 8, func(record int64, index int) bool { return record == renamed.ID && index == 7 }
	r.expect(r.claim(c))
	r.expect(r.claim(alone("old").from(renamed)), 1)
}

func TestLiftedStaysLiftedWhenTogetherIsTurnedOffAndOn(t *testing.T) {
	for _, absent := range [][]string{nil, {"eth9"}} {
		r := newRig(t)
		team := r.claim(together("eth*", append(absent, "eth0", "eth1")...))
		r.save(team, stopping(1))
		r.save(team, stopping(2))
		for i, c := range []Claim{alone("eth0"), alone("eth1").from(team)} {
			apart := r.claim(c)
			r.expect(apart, 1, 2)
			r.save(apart, lifting(1))
			r.save(apart, stopping(3+i))
		}
		r.expect(r.claim(together("eth*", "eth0", "eth1")), 2, 3, 4)
		if records := r.count("attachments"); records != 1 {
			t.Errorf("%d records are left", records)
		}
	}
}

func TestClaimFollowsTheNamesOfInterfacesThatAreTogether(t *testing.T) {
	r := newRig(t)
	r.save(r.claim(together("eth0", "eth0")), stopping(1))
	r.expect(r.claim(together("eth0,eth1", "eth1")), 1)
	fewer := r.claim(together("eth1", "eth1"))
	r.expect(fewer, 1)
	r.expect(r.claim(together("e*", "eth0", "eth1")), 1)
}

func TestOnlyAnInterfaceThatWasTogetherWithOthersGetsACopyAndOnlyOnce(t *testing.T) {
	r := newRig(t)
	team := r.claim(together("eth*", "eth1"))
	r.save(team, stopping(1))
	r.expect(r.claim(alone("eth0")))

	if needsClaim, err := r.Join(together("eth*", "eth1", "eth2")); needsClaim || err != nil {
		t.Fatalf("a new interface joins: %v, %v", needsClaim, err)
	}
	left := r.claim(alone("eth2"))
	r.expect(left, 1)
	r.save(left, lifting(1))
	r.must(r.DeleteIfEmpty(Interface{"ingress", "eth2", 0}, time.Now()))
	r.expect(r.claim(alone("eth2")))

	r.save(left, stopping(2))
	if needsClaim, err := r.Join(together("eth*", "eth1", "eth2")); !needsClaim || err != nil {
		t.Fatalf("an interface with a record joins: %v, %v", needsClaim, err)
	}
	r.expect(r.claim(together("eth*", "eth1", "eth2").from(team)), 1, 2)
}

func TestClaimTakesInAnotherDatabaseAndKeepsTheFileThatHasChanges(t *testing.T) {
	r, own := newRig(t), newRig(t)
	running := own.NewRecord()
	w := stopping(1)
	w.File = []byte("under the change")
	own.save(running, w)
	r.save(r.claim(alone("eth0")), Write{File: []byte("earlier")})
	for range 2 {
		record := r.claim(alone("eth0").from(running))
		r.expect(record, 1)
		if file, err := record.File(); string(file) != "under the change" {
			t.Errorf("the file is %q, %v", file, err)
		}
	}
}

func TestUnitingConfirmsNothing(t *testing.T) {
	r := newRig(t)
	for i, deadline := range []time.Duration{time.Hour, -time.Second} {
		w := stopping(1 + i)
		w.BansDeadline = time.Now().Add(deadline)
		w.Trial = &Trial{Deadline: w.BansDeadline, LastSeq: w.LastSeq, Entries: lifting(1 + i).Entries}
		r.save(r.claim(alone(fmt.Sprint("eth", i))), w)
	}
	team := r.claim(together("eth*", "eth0", "eth1"))
	_, _, err := team.ConfirmBans(time.Now())
	r.must(err)
	r.expect(team, 1)
}

func TestACopyFromVersion1CountsUnlessItsListStillRuns(t *testing.T) {
	const list = 1<<63 | 5
	for running, want := range map[uint64]int{0: 1, 6: 1, list: 0} {
		r := newRig(t)
		r.must(r.Import(Import{Checksum: "a", List: list, Of: alone("eth0"), Bans: []policer.Ban{{Prefix: hostPrefix(1)}}}))
		c := alone("eth0")
		c.RunningList = running
		if bans, err := r.claim(c).Bans(policer.DefaultOwner, time.Now()); len(bans) != want || err != nil {
			t.Errorf("beside the list %d: %v, %v", running, bans, err)
		}
	}
}

func TestOnlyEmptyRecordsOfInterfacesThatHaveGoneAreDeleted(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"gone", "back", "missed", "there", "banned"} {
		c := alone(name)
		c.Index = 7
		r.save(r.claim(c), Write{File: []byte(name)})
	}
	r.save(r.claim(alone("banned")), stopping(1))
	r.must(r.DeleteIfEmpty(Interface{"ingress", "gone", 7}, time.Now()))
	r.must(r.DeleteIfEmpty(Interface{"ingress", "back", 6}, time.Now()))
	if records := r.count("attachments"); records != 4 {
		t.Errorf("%d records are left, want all but one", records)
	}
	r.must(r.Prune(map[string]bool{"there": true, "back": true}, time.Now()))
	if records, policies := r.count("attachments"), r.count("policies"); records != 3 || policies != 3 {
		t.Errorf("%d records and %d policies are left, want 3 of each", records, policies)
	}
	r.expect(r.claim(alone("banned")), 1)
}
