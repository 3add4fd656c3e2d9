package store

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

//go:embed schema.sql
var schema string

const (
	// version 1 of the state folder was a file for each thing.
	version = 2
	// applicationID is "weir" in ASCII.
	applicationID = 0x77656972
	// maxWait is how long a write waits for another process's.
	maxWait = 20 * time.Second
)

// ErrDamaged says that a database cannot be read, and that trying again will not help.
var ErrDamaged = errors.New("it is damaged")

// A Durability says what a write outlasts once it has returned.
type Durability string

// The durabilities, as SQLite calls them.
const (
	// OutlastsProcess is enough for a database that a reboot ends anyway.
	OutlastsProcess  Durability = "OFF"
	OutlastsPowerCut Durability = "FULL"
)

// A DB is an open database. It is safe for concurrent use, also by several processes.
type DB struct {
	path       string
	durability Durability
	// users is guarded by opened.
	users int

	mu       sync.Mutex
	isClosed bool
	connection
}

// A connection is to one file, which may have been deleted since.
type connection struct {
	pool       *sql.DB
	conn       *sql.Conn
	file       fs.FileInfo
	statements map[string]*sql.Stmt
}

// opened lets the hundreds of attachments of one process share a connection.
var opened = struct {
	sync.Mutex
	byPath map[string]*DB
}{byPath: map[string]*DB{}}

// Open opens the database at an absolute path, and makes it and its folder if they are missing.
func Open(path string, d Durability) (*DB, error) {
	opened.Lock()
	defer opened.Unlock()
	db := opened.byPath[path]
	if db == nil {
		db = &DB{path: path, durability: d}
		if err := db.connect(); err != nil {
			return nil, db.explain(err)
		}
		opened.byPath[path] = db
	}
	db.users++
	return db, nil
}

// PathIn returns the path of a state folder's database.
func PathIn(folder string) string { return filepath.Join(folder, "weir.db") }

// Exists reports whether Open would find a database, and not make one.
func Exists(path string) bool {
	opened.Lock()
	defer opened.Unlock()
	_, err := os.Stat(path)
	return opened.byPath[path] != nil || !errors.Is(err, fs.ErrNotExist)
}

// Path returns what Open was given.
func (db *DB) Path() string { return db.path }

// Close ends one Open.
func (db *DB) Close() error {
	opened.Lock()
	defer opened.Unlock()
	db.users--
	if db.users > 0 {
		return nil
	}
	delete(opened.byPath, db.path)
	db.mu.Lock()
	defer db.mu.Unlock()
	db.isClosed = true
	return db.close()
}

func (c *connection) close() (err error) {
	if c.pool == nil {
		return nil
	}
	for _, s := range c.statements {
		err = errors.Join(err, s.Close())
	}
	if c.conn != nil {
		err = errors.Join(err, c.conn.Close())
	}
	err = errors.Join(err, c.pool.Close())
	*c = connection{}
	return err
}

func (db *DB) connect() error {
	if err := os.MkdirAll(filepath.Dir(db.path), 0o700); err != nil {
		return err
	}
	settings := url.Values{"_pragma": {
		fmt.Sprintf("busy_timeout(%d)", maxWait.Milliseconds()),
		fmt.Sprintf("synchronous(%s)", db.durability),
		"foreign_keys(ON)",
		"temp_store(MEMORY)",
		// The log grows to hold the largest write, and would otherwise stay that large.
		"journal_size_limit(8000000)",
	}}
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: db.path, RawQuery: settings.Encode()}).String())
	if err != nil {
		return err
	}
	db.connection = connection{pool: pool, statements: map[string]*sql.Stmt{}}
	db.conn, err = pool.Conn(context.Background())
	if err == nil {
		err = db.setUp()
	}
	if err == nil {
		db.file, err = os.Stat(db.path)
	}
	if err != nil {
		_ = db.close()
	}
	return err
}

// setUp gives an empty file its tables, and refuses one that is not weir's.
func (db *DB) setUp() error {
	q := &queries{connection: &db.connection}
	var found, application, tables int
	var journal string
	readHeader := func() {
		q.row("PRAGMA user_version").scan(&found)
		q.row("PRAGMA application_id").scan(&application)
		q.row("SELECT count(*) FROM sqlite_schema").scan(&tables)
	}
	readHeader()
	if q.err == nil && tables == 0 {
		q.fail(os.Chmod(db.path, 0o600))
	}
	if q.err == nil && (tables == 0 || application == applicationID) {
		journal = useWriteAheadLog(q)
	}
	if tables == 0 {
		q.transaction(func() {
			// Another process may have been first.
			readHeader()
			if tables == 0 {
				q.script(fmt.Sprintf("%sPRAGMA user_version = %d; PRAGMA application_id = %d;", schema, version, applicationID))
				readHeader()
			}
		})
	}
	switch {
	case q.err != nil:
		return q.err
	case application != applicationID:
		return fmt.Errorf("%w, or is not weir's", ErrDamaged)
	case found > version:
		return fmt.Errorf("a later release of weir wrote it, in version %d, and this one reads up to version %d", found, version)
	case journal != "wal":
		return errors.New("its file system cannot hold a write-ahead log")
	}
	return nil
}

// useWriteAheadLog tries again itself, because SQLite does not wait for a lock when it changes the mode.
func useWriteAheadLog(q *queries) (mode string) {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		q.row("PRAGMA journal_mode = WAL").scan(&mode)
		if codeOf(q.err) != sqlite3.SQLITE_BUSY || time.Since(start) > maxWait {
			return mode
		}
		q.err = nil
	}
}

// read runs f on one version of the data.
func (db *DB) read(f func(*queries)) error {
	return db.use(func(q *queries) {
		q.exec("BEGIN")
		f(q)
		q.rollBack()
	})
}

// write makes all of f's changes or none, and returns once they are saved.
func (db *DB) write(f func(*queries)) error {
	return db.use(func(q *queries) { q.transaction(func() { f(q) }) })
}

func (db *DB) use(f func(*queries)) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	q := &queries{connection: &db.connection, err: db.follow()}
	if q.err == nil {
		f(q)
	}
	return db.explain(q.err)
}

// Check writes the database again if its file has been deleted. Every other call does so too.
func (db *DB) Check() error { return db.use(func(*queries) {}) }

// follow keeps the connection on the file at the path. A deleted file can still be read through it.
func (db *DB) follow() error {
	info, err := os.Stat(db.path)
	switch {
	case db.isClosed:
		return os.ErrClosed
	case db.pool == nil:
		return db.connect()
	case err == nil && os.SameFile(info, db.file):
		return nil
	case errors.Is(err, fs.ErrNotExist) && !wasSetAside(db.path, db.file):
		err = db.writeAgain()
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	}
	if err != nil {
		return err
	}
	_ = db.close()
	return db.connect()
}

func (db *DB) writeAgain() error {
	if err := os.MkdirAll(filepath.Dir(db.path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(db.path), ".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	defer draft.Close()
	q := &queries{connection: &db.connection}
	q.exec("VACUUM INTO ?", draft.Name())
	if err := errors.Join(q.err, draft.Sync()); err != nil {
		return err
	}
	if _, err := os.Stat(db.path); err == nil {
		return nil // Another process was first.
	}
	removeLogs(db.path)
	if err := os.Link(draft.Name(), db.path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Remove deletes a database that nobody needs.
func Remove(path string) {
	_ = os.Remove(path)
	removeLogs(path)
}

var logSuffixes = [...]string{"-wal", "-shm"}

func removeLogs(path string) {
	for _, suffix := range logSuffixes {
		_ = os.Remove(path + suffix)
	}
}

const damagedSuffix = ".damaged"

// SetAside renames a damaged database, so that an empty one takes its place. It returns the new path.
func SetAside(path string) (string, error) {
	aside := path + damagedSuffix
	for _, suffix := range logSuffixes {
		_ = os.Rename(path+suffix, aside+suffix)
	}
	return aside, os.Rename(path, aside)
}

func wasSetAside(path string, file fs.FileInfo) bool {
	aside, err := os.Stat(path + damagedSuffix)
	return err == nil && os.SameFile(aside, file)
}

func codeOf(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		const primaryCode = 0xff
		return e.Code() & primaryCode
	}
	return 0
}

func (db *DB) explain(err error) error {
	switch codeOf(err) {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	case sqlite3.SQLITE_FULL:
		err = errors.New("the disk is full")
	case sqlite3.SQLITE_BUSY:
		err = fmt.Errorf("another process has kept it locked for %v", maxWait)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", db.path, err)
	}
	return nil
}
