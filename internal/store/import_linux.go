package store

import (
	"time"

	"github.com/weir/weir/policer"
)

// An Import is one file from version 1 of the state folder. It has a Policy, a HostFile or Bans.
type Import struct {
	// Checksum tells it from any other.
	Checksum string
	// Key names the Policy, which is in its stored form, or the HostFile.
	Key              string
	Policy, HostFile []byte
	// Bans were copied from the List in the kernel, and belong to the attachment that Of describes.
	Bans []policer.Ban
	List uint64
	Of   Claim
}

// Import takes a file in, unless it has done so before.
func (db *DB) Import(file Import) error {
	return db.write(func(q *queries) {
		switch {
		case q.exec("INSERT OR IGNORE INTO migrated VALUES (?)", file.Checksum) == 0:
		case file.Policy != nil:
			q.saveLastGood(LastGood{Policy: file.Policy}, file.Key)
		case file.HostFile != nil:
			q.saveHostFile(file.Key, file.HostFile)
		case len(file.Bans) > 0:
			q.importBans(&file)
		}
	})
}

func (q *queries) importBans(file *Import) {
	id := NewID()
	q.exec("INSERT INTO attachments (id, copy_of_list) VALUES (?, ?)", id, int64(file.List))
	q.name(id, &file.Of)
	w := Write{Now: time.Now(), Bans: make([]policer.Change, len(file.Bans))}
	for i, b := range file.Bans {
		w.Bans[i] = policer.Change{Op: policer.OpBan, Prefix: b.Prefix, Dst: b.Dst, Until: b.Until}
	}
	q.saveBans(id, &w)
}
