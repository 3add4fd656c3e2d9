package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/policer"
)

// The files in testdata never change.
const (
	fixture  = "testdata/v1"
	bansFile = "ingress-together-vlan-662a17cbf5b5.bans"

	// policyText spells out the defaults of the release that wrote it.
	policyText = "unparsed: pass\nfragments: apart\n" +
		"rules: [{name: plans, per: src, prefix6: 128, rate: 10mbit, overrides: [{flow: 192.0.2.7, rate: 50mbit}]}]"
	hostText = "attach: [{interfaces: [vlan*], policy: up.yaml, together: true}]\n"
	bansText = "[2001:db8::/32 dst until 2030-01-31T18:00:00.123456Z 192.0.2.1]"
)

var vlans = store.Claim{Direction: "ingress", Together: true, Names: []string{"vlan*"}}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func openFixture(t *testing.T) (db *store.DB, folder string) {
	folder = t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(fixture)))
	db, err := store.Open(store.PathIn(folder), store.OutlastsProcess)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db, folder
}

func migrate(t *testing.T, db *store.DB) {
	t.Helper()
	_, err := Migrate(db, func(err error) { t.Error(err) })
	must(t, err)
}

func bansIn(t *testing.T, db *store.DB) (store.Record, string) {
	t.Helper()
	record, err := db.Claim(vlans)
	must(t, err)
	bans, err := record.Bans(policer.DefaultOwner, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	must(t, err)
	return record, fmt.Sprint(bans)
}

// Each file takes two steps, each of them atomic: the database takes it in, and it is removed.
func TestVersion1IsMigratedWholeAfterACrashAtAnyStep(t *testing.T) {
	files, err := os.ReadDir(fixture)
	must(t, err)
	want, err := policer.Parse([]byte(policyText))
	must(t, err)
	for crash := range 2*len(files) + 1 {
		db, folder := openFixture(t)
		for step := range crash {
			path := filepath.Join(folder, files[step/2].Name())
			if step%2 == 1 {
				must(t, os.Remove(path))
				continue
			}
			data, errRead := os.ReadFile(path)
			file, err := decode(data)
			must(t, errRead, err, db.Import(file))
		}
		must(t, os.WriteFile(filepath.Join(folder, "."+bansFile+"12345"), []byte("a draft"), 0o600))
		migrate(t, db)

		good, errGood := db.LastGood("/etc/weir/up.yaml")
		text, errHost := db.HostFile("/etc/weir/weir.yaml")
		policy := new(policer.Policy)
		must(t, errGood, errHost, policy.UnmarshalBinary(good.Policy))
		_, bans := bansIn(t, db)
		left, _ := filepath.Glob(folder + "/*-*.*")
		if !reflect.DeepEqual(policy, want) || string(text) != hostText || bans != bansText || left != nil {
			t.Errorf("after %d steps it holds %+v, %q and %s, and leaves %v", crash, policy, text, bans, left)
		}
	}
}

// A power cut can undo the removal of a file long after it.
func TestFileThatReturnsBringsNoLiftedBanBack(t *testing.T) {
	db, folder := openFixture(t)
	migrate(t, db)
	record, _ := bansIn(t, db)
	must(t, record.Delete(), os.CopyFS(folder, os.DirFS(fixture)))
	migrate(t, db)
	if _, bans := bansIn(t, db); bans != "[]" {
		t.Error(bans)
	}
}

func TestEveryCutAndEveryFlippedByteIsFoundAndSetAside(t *testing.T) {
	db, folder := openFixture(t)
	path := filepath.Join(folder, bansFile)
	good, err := os.ReadFile(path)
	must(t, err)
	for i := range good {
		flipped := []byte(string(good))
		flipped[i] ^= 2
		for _, bad := range [][]byte{good[:i], flipped} {
			must(t, os.WriteFile(path, bad, 0o600))
			reports := 0
			_, err := Migrate(db, func(error) { reports++ })
			if aside, _ := os.ReadFile(path + ".damaged"); err != nil || reports != 1 || string(aside) != string(bad) {
				t.Fatalf("%q gives %v and %d reports", bad, err, reports)
			}
		}
	}
	text, err := db.HostFile("/etc/weir/weir.yaml")
	if _, bans := bansIn(t, db); bans != "[]" || string(text) != hostText {
		t.Errorf("it holds %s and %q, %v", bans, text, err)
	}
}

func TestFileThatCannotBeOpenedStaysForTheNextTry(t *testing.T) {
	db, folder := openFixture(t)
	path := filepath.Join(folder, bansFile)
	must(t, os.Rename(path, path+".away"), os.Symlink(bansFile, path))
	if _, err := Migrate(db, func(err error) { t.Error(err) }); err == nil {
		t.Error("a link to itself gives no error")
	}
	must(t, os.Rename(path+".away", path))
	migrate(t, db)
	if _, bans := bansIn(t, db); bans != bansText {
		t.Error(bans)
	}
}
