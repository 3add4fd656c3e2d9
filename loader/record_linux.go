package loader

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/policer"
)

// An attachment's record has the policy that was attached, the live changes and the bans' owners. A map
// in the kernel, the origin, says where it is: in a state folder, or else in a database of its own,
// which is in the run folder and named after that map.

const ownDatabases, databaseSuffix = "changes", ".db"

func ownDatabase(origin ebpf.MapID) string {
	return rundir.System.Path(fmt.Sprintf("%s/%d%s", ownDatabases, origin, databaseSuffix))
}

func removeOwnDatabase(origin ebpf.MapID) { store.Remove(ownDatabase(origin)) }

// removeOrphanedDatabases removes those whose attachments have gone with their interfaces.
func removeOrphanedDatabases() {
	files, _ := os.ReadDir(rundir.System.Path(ownDatabases))
	for _, file := range files {
		name, isDatabase := strings.CutSuffix(file.Name(), databaseSuffix)
		id, err := strconv.ParseUint(name, 10, 32)
		if !isDatabase || err != nil {
			continue
		}
		m, err := ebpf.NewMapFromID(ebpf.MapID(id))
		if errors.Is(err, os.ErrNotExist) {
			removeOwnDatabase(ebpf.MapID(id))
		}
		_ = m.Close() // It may be nil.
	}
}

func pathOf(id ebpf.MapID, origin datapath.Origin) (string, store.Durability) {
	if origin.Database == "" {
		return ownDatabase(id), store.OutlastsProcess
	}
	return origin.Database, store.OutlastsPowerCut
}

// database opens one for as long as the handle is open, since that takes longer than a change does.
func (a *Attachment) database(path string, d store.Durability) (*store.DB, error) {
	a.mu.Lock()
	db := a.databases[path]
	a.mu.Unlock()
	if db != nil {
		return db, nil
	}
	db, err := store.Open(path, d)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.namespace.IsOpen():
		return nil, errors.Join(os.ErrClosed, db.Close())
	case a.databases[path] != nil:
		return a.databases[path], db.Close()
	}
	a.databases[path] = db
	return db, nil
}

// readOrigin calls read with the attachment's record, unless it has none yet. It waits for no writer.
func (a *Attachment) readOrigin(read func(*running, datapath.Origin, store.Record, store.Head) error) error {
	return a.read(func(_ *device, now *running) error {
		m, err := datapath.OriginMapOf(now.program)
		if m == nil {
			return originError(err)
		}
		defer m.Close()
		origin, err := m.Get()
		if err != nil {
			return originError(err)
		}
		path, durability := pathOf(m.ID, origin)
		if !store.Exists(path) {
			return nil
		}
		db, err := a.database(path, durability)
		if err != nil {
			return err
		}
		record := store.Record{DB: db, ID: origin.Record}
		head, err := record.Head()
		if head.Revision == 0 {
			return err
		}
		return read(now, origin, record, head)
	})
}

func (a *Attachment) readRecord(read func(store.Record, store.Head) error) error {
	return a.readOrigin(func(_ *running, _ datapath.Origin, r store.Record, h store.Head) error { return read(r, h) })
}

func originError(err error) error {
	if err == nil {
		return nil
	}
	return kernelError("find the live changes", err)
}

// openRecord finds the attachment's record, and gives a running one that has none a new one.
func (t *transaction) openRecord(attaching *attachRequest) error {
	if err := t.openOrigin(attaching); err != nil {
		return originError(err)
	}
	isNew := t.origin.Record == 0
	if !isNew {
		if err := t.findRecord(attaching); err != nil {
			return err
		}
	}
	if t.running != nil && t.head.Revision == 0 {
		if err := t.adopt(); err != nil {
			return err
		}
	}
	if attaching == nil || attaching.State == nil {
		return nil
	}
	return t.claim(attaching, isNew)
}

func (t *transaction) openOrigin(attaching *attachRequest) (err error) {
	var program *ebpf.Program
	if t.running != nil {
		program = t.running.program
	} else {
		t.tables = attaching.Resume.leftTables(t.handle.direction)
	}
	if t.tables != nil {
		program = t.tables.Program()
	}
	if t.originMap, err = datapath.OriginMapOf(program); err != nil {
		return err
	}
	if t.originMap != nil {
		t.origin, err = t.originMap.Get()
		return err
	}
	if t.originMap, err = datapath.NewOriginMap(); err != nil {
		return err
	}
	// Ids start again after a reboot, and not every /run is emptied by one.
	removeOwnDatabase(t.originMap.ID)
	removeOrphanedDatabases()
	if t.running == nil {
		return nil
	}
	return t.originMap.Bind(program)
}

// findRecord opens the record that the origin names. It may not exist.
func (t *transaction) findRecord(attaching *attachRequest) error {
	path, durability := pathOf(t.originMap.ID, t.origin)
	// weir run writes its database again if that is deleted, and has all that was in it.
	const rewriteTime, pause = 2 * time.Second, 20 * time.Millisecond
	isService := attaching != nil && attaching.State != nil
	for start := time.Now(); t.origin.Database != "" && !isService && !store.Exists(path) && time.Since(start) < rewriteTime; {
		time.Sleep(pause)
	}
	open := func() (err error) {
		t.record.ID = t.origin.Record
		if t.record.DB, err = t.handle.database(path, durability); err == nil {
			t.head, err = t.record.Head()
		}
		return err
	}
	return t.retryIfDamaged(path, attaching, open)
}

// retryIfDamaged sets a damaged database aside, says so, and tries again with an empty one.
func (t *transaction) retryIfDamaged(path string, attaching *attachRequest, try func() error) error {
	err := try()
	if !errors.Is(err, store.ErrDamaged) {
		return err
	}
	err = setAside(path, err)
	if attaching != nil && attaching.State != nil && attaching.State.Report != nil {
		attaching.State.Report(err)
	} else {
		t.plan.Notes = append(t.plan.Notes, err.Error())
	}
	return try()
}

// setAsideIfDamaged lets the next change start afresh, if this one has found the database damaged.
func (t *transaction) setAsideIfDamaged(err error) error {
	if !errors.Is(err, store.ErrDamaged) || t.record.DB == nil {
		return err
	}
	return setAside(t.record.DB.Path(), err)
}

func setAside(path string, damage error) error {
	aside, err := store.SetAside(path)
	if err != nil {
		return fmt.Errorf("%w; nor can it be set aside: %w", damage, err)
	}
	return fmt.Errorf("%w; it is set aside as %s, and the live changes in it will end at the next reload", damage, aside)
}

// makeOwnRecord gives the attachment a database of its own, with a record that has yet to be written.
func (t *transaction) makeOwnRecord() error {
	db, err := t.handle.database(ownDatabase(t.originMap.ID), store.OutlastsProcess)
	if err != nil {
		return err
	}
	t.record = db.NewRecord()
	t.origin = datapath.Origin{Record: t.record.ID}
	return nil
}

// adopt makes a record of what runs: its policy counts as the one that was attached, and its bans are
// the default owner's. A release without records may have attached it, or its record may be lost.
func (t *transaction) adopt() error {
	w := store.Write{Now: t.time}
	// A policy that cannot be read can only be replaced, and that needs no earlier one.
	if p, err := storedPolicy(t.running); err == nil {
		if w.File, err = p.MarshalBinary(); err != nil {
			return err
		}
	}
	err := useBans(t.running, func(list *datapath.Bans) error {
		bans, err := list.All()
		w.Bans = banChanges(policer.OpBan, policer.DefaultOwner, bans)
		return err
	})
	if err := noneIsFine(err); err != nil {
		return err
	}
	if t.record.DB == nil {
		if err := t.makeOwnRecord(); err != nil {
			return err
		}
	}
	if t.origin.Revision, _, err = t.record.Save(&w); err != nil {
		return err
	}
	t.head.Revision = t.origin.Revision
	return originError(t.originMap.Put(t.origin))
}

// claim moves the record to the state folder, and unites it with what that has for the interfaces.
func (t *transaction) claim(attaching *attachRequest, isNew bool) error {
	state := attaching.State
	c := store.Claim{Direction: t.handle.direction.String(), Names: []string{t.dev.name}, Interfaces: []string{t.dev.name}}
	if state.Together != nil {
		c.Together, c.Names, c.Interfaces = true, state.Together, attaching.interfaces
	}
	former, hadOwn := t.record, t.origin.Database == ""
	if t.head.Revision != 0 {
		c.Running = &former
	}
	if isNew && t.running != nil {
		c.RunningHasBans = useBans(t.running, func(*datapath.Bans) error { return nil }) == nil
	}
	path := store.PathIn(state.Folder)
	var record store.Record
	var head store.Head
	err := t.retryIfDamaged(path, attaching, func() error {
		db, err := t.handle.database(path, store.OutlastsPowerCut)
		if err == nil {
			record, err = db.Claim(c)
		}
		if err == nil {
			head, err = record.Head()
		}
		return err
	})
	switch {
	case err != nil && t.running != nil:
		return err
	case err != nil:
		// Policing must start all the same. No change is taken until the folder can keep it.
		t.unusable = err
		t.record, t.head, t.origin = store.Record{}, store.Head{}, datapath.Origin{Database: path, Record: store.NewID()}
		return nil
	case record == former:
		return nil
	}
	t.record, t.head, t.origin = record, head, datapath.Origin{Database: path, Record: record.ID}
	if err := t.originMap.Put(t.origin); err != nil {
		return originError(err)
	}
	if hadOwn {
		t.handle.closeDatabase(ownDatabase(t.originMap.ID))
		removeOwnDatabase(t.originMap.ID)
	} else if former.DB != nil && former.DB != record.DB {
		_ = former.Delete() // It would bring lifted bans back only if that folder were used again.
	}
	return nil
}

func (a *Attachment) closeDatabase(path string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if db := a.databases[path]; db != nil {
		_ = db.Close() // All that was written has been saved.
		delete(a.databases, path)
	}
}

// forgetRecord is for an attachment that has been detached. In a state folder, live changes and bans
// stay for the next one.
func (a *Attachment) forgetRecord(now *running) {
	m, _ := datapath.OriginMapOf(now.program) // What is left behind here is removed by a later Attach.
	if m == nil {
		return
	}
	defer m.Close()
	a.closeDatabase(ownDatabase(m.ID))
	removeOwnDatabase(m.ID)
}
