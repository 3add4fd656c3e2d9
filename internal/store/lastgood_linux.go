package store

import (
	"encoding/json"
	"fmt"
)

// A LastGood is the last form of a policy's files that could be used.
type LastGood struct {
	// Policy is in its stored form.
	Policy []byte
	// Rows has the sizes of its lists and CSV files, by path.
	Rows map[string]int
}

// SaveLastGood keeps a policy under each of the keys. It needs no room on the disk if they have it already.
func (db *DB) SaveLastGood(good LastGood, keys ...string) error {
	return db.write(func(q *queries) { q.saveLastGood(good, keys...) })
}

func (q *queries) saveLastGood(good LastGood, keys ...string) {
	rows, err := json.Marshal(good.Rows)
	q.fail(err)
	policy := q.policyID(good.Policy)
	for _, key := range keys {
		q.exec(`INSERT INTO last_good VALUES (?1, ?2, ?3)
			ON CONFLICT DO UPDATE SET policy = ?2, row_counts = ?3 WHERE policy != ?2 OR row_counts != ?3`, key, policy, string(rows))
	}
	q.dropUnusedPolicies()
}

// LastGood returns what the keys have. Its Policy is nil if they have none, or different ones.
func (db *DB) LastGood(keys ...string) (good LastGood, err error) {
	err = db.read(func(q *queries) {
		var policy int64
		var rows []byte
		policies := map[int64]bool{}
		for _, key := range keys {
			if q.row("SELECT policy, row_counts FROM last_good WHERE key = ?", key).scan(&policy, &rows) {
				policies[policy] = true
			}
		}
		if len(policies) != 1 {
			return
		}
		q.row("SELECT body FROM policies WHERE id = ?", policy).scan(&good.Policy)
		if err := json.Unmarshal(rows, &good.Rows); err != nil {
			q.fail(fmt.Errorf("%w: %w", ErrDamaged, err))
		}
	})
	return good, err
}

// SaveHostFile keeps the text of a host file.
func (db *DB) SaveHostFile(path string, text []byte) error {
	return db.write(func(q *queries) { q.saveHostFile(path, text) })
}

func (q *queries) saveHostFile(path string, text []byte) {
	q.exec("INSERT INTO host_files VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2 WHERE body != ?2", path, text)
}

// HostFile returns what SaveHostFile kept, or nil.
func (db *DB) HostFile(path string) (text []byte, err error) {
	err = db.use(func(q *queries) { q.row("SELECT body FROM host_files WHERE path = ?", path).scan(&text) })
	return text, err
}
