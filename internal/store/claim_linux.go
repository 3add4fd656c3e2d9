package store

import (
	"cmp"
	"path"
	"slices"

	"github.com/weir/weir/internal/live"
)

// A Claim describes an attachment that weir run is about to make or take over.
type Claim struct {
	Direction string
	Together  bool
	// Names has the one interface's name or, for interfaces that are together, their names and globs.
	Names []string
	// Interfaces are those that the names select now.
	Interfaces []string
	// Running is the record of the attachment that is there already, if any. It may be in another database.
	Running *Record
	// RunningHasBans says that the kernel's list of bans is newer than any copy of it from version 1 of the folder.
	RunningHasBans bool
}

// A candidate is a record that has a name.
type candidate struct {
	id                int64
	together, isSplit bool
	// isCopy marks bans that came from version 1 of the folder, and that no attachment has had since.
	isCopy bool
	names  []string
}

func (k *candidate) sharesName(names []string) bool {
	return slices.ContainsFunc(k.names, func(name string) bool { return slices.Contains(names, name) })
}

func (k *candidate) selectsAny(interfaces []string) bool {
	return slices.ContainsFunc(k.names, func(glob string) bool {
		return slices.ContainsFunc(interfaces, func(name string) bool {
			matches, _ := path.Match(glob, name)
			return matches || glob == name
		})
	})
}

// Claim returns the record for an attachment, with all that its interfaces had before. Those that
// were apart and are now together have their changes and bans united, and one that leaves others
// gets a copy of theirs.
func (db *DB) Claim(c Claim) (Record, error) {
	var foreign *contents
	if c.Running != nil && c.Running.DB != db {
		if err := c.Running.DB.read(func(q *queries) { foreign = q.contents(c.Running.ID) }); err != nil {
			return Record{}, err
		}
	}
	record := db.NewRecord()
	err := db.write(func(q *queries) {
		sources := c.sources(q.candidates(c.Direction), db)
		if len(sources) == 1 && foreign == nil && c.takesAllOf(&sources[0]) {
			record.ID = sources[0].id
			q.name(record.ID, &c)
			return
		}
		q.exec("INSERT INTO attachments (id) VALUES (?)", record.ID)
		if foreign != nil {
			q.unite(record.ID, foreign)
		}
		for i := range sources {
			source := &sources[i]
			if !c.isStale(source, sources) {
				q.unite(record.ID, q.contents(source.id))
			}
			q.leave(source, &c)
		}
		q.name(record.ID, &c)
		q.dropUnusedPolicies()
	})
	return record, err
}

func (q *queries) candidates(direction string) (all []candidate) {
	var k candidate
	var name string
	q.row(`SELECT id, together, is_split, policy IS NULL, name FROM attachments JOIN names ON attachment = id
		WHERE direction = ? ORDER BY id`, direction).each(func() {
		if len(all) == 0 || all[len(all)-1].id != k.id {
			all = append(all, k)
		}
		all[len(all)-1].names = append(all[len(all)-1].names, name)
	}, &k.id, &k.together, &k.isSplit, &k.isCopy, &name)
	return all
}

// sources returns the records to go on from, the running one first.
func (c *Claim) sources(all []candidate, db *DB) (sources []candidate) {
	var running, teams []candidate
	hasOwn := false
	for _, k := range all {
		isOwn := k.together == c.Together && k.sharesName(c.Names)
		switch {
		case c.Running != nil && *c.Running == Record{db, k.id}:
			running, hasOwn = append(running, k), true
		case isOwn, !k.together && k.sharesName(c.Interfaces):
			sources, hasOwn = append(sources, k), hasOwn || isOwn
		case k.together && k.selectsAny(c.Interfaces):
			teams = append(teams, k)
		}
	}
	if running == nil && c.Running != nil && c.Running.DB == db {
		running = []candidate{{id: c.Running.ID, together: c.Together}}
	}
	if hasOwn {
		teams = nil
	}
	return slices.Concat(running, sources, teams)
}

// takesAllOf reports whether no other interface can need the record.
func (c *Claim) takesAllOf(k *candidate) bool {
	if !k.together || !c.Together {
		return !k.together || len(k.names) == 0
	}
	return !slices.ContainsFunc(k.names, func(name string) bool { return !slices.Contains(c.Names, name) })
}

// isStale reports whether another source is a later form of this one, in which bans may have been lifted.
func (c *Claim) isStale(k *candidate, sources []candidate) bool {
	isRunning := c.Running != nil && c.Running.ID == k.id
	wentOn := slices.ContainsFunc(sources, func(other candidate) bool { return !other.isSplit })
	return !isRunning && (k.isSplit && wentOn || k.isCopy && c.RunningHasBans)
}

// leave takes the claim's interfaces out of a record that they have been copied from.
func (q *queries) leave(k *candidate, c *Claim) {
	if c.takesAllOf(k) {
		q.exec("DELETE FROM attachments WHERE id = ?", k.id)
		return
	}
	for _, name := range c.Names {
		q.exec("DELETE FROM names WHERE attachment = ? AND name = ?", k.id, name)
	}
	q.exec("DELETE FROM attachments WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM names WHERE attachment = ?1)", k.id)
	if !k.sharesName(c.Names) {
		q.exec("UPDATE attachments SET is_split = true WHERE id = ?", k.id)
	}
}

func (q *queries) name(id int64, c *Claim) {
	var names []string
	var name string
	q.row("SELECT name FROM names WHERE attachment = ? ORDER BY name", id).each(func() { names = append(names, name) }, &name)
	// Writing nothing lets a restart succeed on a full disk.
	q.exec(`UPDATE attachments SET direction = ?2, together = ?3, is_split = false
		WHERE id = ?1 AND (direction != ?2 OR together != ?3 OR is_split)`, id, c.Direction, c.Together)
	if slices.Equal(names, slices.Sorted(slices.Values(c.Names))) {
		return
	}
	q.exec("DELETE FROM names WHERE attachment = ?", id)
	for _, name := range c.Names {
		q.exec("INSERT OR IGNORE INTO names VALUES (?, ?)", id, name)
	}
}

// contents is all of a record but its names.
type contents struct {
	Head
	file    []byte
	entries map[live.Subject][]live.Entry
	bans    []banRow
	trial   *Trial
	flows   []Flows
}

func (q *queries) contents(id int64) *contents {
	return &contents{q.head(id), q.file(id), q.allEntries(id), q.banRows(q.row(selectBanRows, id)), q.trial(id), q.flows(id)}
}

// unite adds to a record. Of the file and the trial, the first stays.
func (q *queries) unite(id int64, c *contents) {
	head := q.head(id)
	if c.file != nil && q.file(id) == nil {
		q.saveFile(id, c.file)
	}
	if c.trial != nil && head.Deadline.IsZero() {
		q.insertTrial(id, c.trial)
	}
	q.exec("UPDATE attachments SET last_seq = max(last_seq, ?), bans_deadline = max(bans_deadline, ?) WHERE id = ?",
		c.LastSeq, nanos(c.BansDeadline), id)
	for s, earlier := range q.allEntries(id) {
		entries := slices.Concat(earlier, c.entries[s])
		slices.SortFunc(entries, func(a, b live.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
		c.entries[s] = slices.CompactFunc(entries, func(a, b live.Entry) bool { return a.Seq == b.Seq })
	}
	q.saveEntries(id, c.entries)
	q.addBanRows(id, c.bans)
	q.addFlows(id, c.flows)
}
