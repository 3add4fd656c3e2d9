package state

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const (
	policyKey, hostKey, bansKey = "/etc/weir/up.yaml", "/etc/weir/weir.yaml", "ingress together vlan*"

	policyText = "rules: [{name: plans, per: src, rate: 10mbit, overrides: [{flow: 192.0.2.7, rate: 50mbit}]}]"
	hostText   = "attach: [{interfaces: [vlan*], policy: up.yaml, together: true}]\n"
)

func sampleBans() Bans {
	return Bans{List: 1<<63 | 1, Bans: []policer.Ban{
		{Prefix: netip.MustParsePrefix("192.0.2.1/32")},
		{Prefix: netip.MustParsePrefix("2001:db8::/32"), Dst: true, Until: time.Date(2030, 1, 31, 18, 0, 0, 123456000, time.UTC)},
	}}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func saveSamples(t *testing.T) Folder {
	f := Folder(filepath.Join(t.TempDir(), "state"))
	p, err := policer.Parse([]byte(policyText))
	must(t, err)
	must(t, f.SavePolicy(policyKey, p), f.SaveHostFile(hostKey, []byte(hostText)), f.SaveBans(bansKey, sampleBans()))
	must(t, f.SaveRows(policyKey, map[string]int{"/etc/weir/plans.csv": 101}))
	return f
}

// The files in testdata never change.
func TestReadsWhatItWritesAndWhatVersion1Wrote(t *testing.T) {
	fixture := t.TempDir()
	must(t, os.CopyFS(fixture, os.DirFS("testdata/v1")))
	must(t, os.CopyFS(fixture, os.DirFS("testdata/v1-rows")))
	want, err := policer.Parse([]byte(policyText))
	must(t, err)
	for _, f := range []Folder{saveSamples(t), Folder(fixture)} {
		policy, errPolicy := f.Policy(policyKey)
		text, errHost := f.HostFile(hostKey)
		bans, errBans := f.Bans(bansKey)
		must(t, errPolicy, errHost, errBans)
		if !reflect.DeepEqual(policy, want) || string(text) != hostText || fmt.Sprint(bans) != fmt.Sprint(sampleBans()) {
			t.Errorf("%s holds %+v, %q and %v", f, policy, text, bans)
		}
		if rows, err := f.Rows(policyKey); err != nil || fmt.Sprint(rows) != "map[/etc/weir/plans.csv:101]" {
			t.Errorf("%s holds the rows %v, %v", f, rows, err)
		}
		if other, err := f.Policy("/etc/weir-up.yaml"); other != nil || err != nil {
			t.Errorf("a similar key finds %v, %v", other, err)
		}
	}
}

func TestEveryCutAndEveryFlippedByteIsFoundAndSetAside(t *testing.T) {
	f := saveSamples(t)
	path := file{f, bansKind, bansKey}.path()
	good, err := os.ReadFile(path)
	must(t, err)
	for i := range good {
		flipped := []byte(string(good))
		flipped[i] ^= 2
		for _, bad := range [][]byte{good[:i], flipped} {
			must(t, os.WriteFile(path, bad, 0o600))
			bans, err := f.Bans(bansKey)
			aside, _ := os.ReadFile(path + ".damaged")
			if _, again := f.Bans(bansKey); err == nil || bans.Bans != nil || string(aside) != string(bad) || again != nil {
				t.Fatalf("%q gives %v and %v, and then %v", bad, bans, err, again)
			}
			if later := strings.HasPrefix(string(bad), magic+"3"); later != strings.Contains(err.Error(), "a later weir") {
				t.Errorf("%q: %v", bad, err)
			}
		}
	}
}

func TestNeitherADraftNorAnEmptyListIsLeft(t *testing.T) {
	f := saveSamples(t)
	draft := filepath.Join(string(f), "."+filepath.Base(file{f, bansKind, bansKey}.path())+"12345")
	must(t, os.WriteFile(draft, []byte("cut off by a cra"), 0o600), f.SaveBans(bansKey, sampleBans()), f.SaveBans(bansKey, Bans{}))
	if left, _ := filepath.Glob(string(f) + "/*bans*"); left != nil {
		t.Errorf("left: %v", left)
	}
}

func TestDraftOfAnotherServiceIsLeftAlone(t *testing.T) {
	f := saveSamples(t)
	draft, err := os.Create(filepath.Join(string(f), "."+filepath.Base(file{f, hostKind, hostKey}.path())+"12345"))
	must(t, err)
	defer draft.Close()
	must(t, syscall.Flock(int(draft.Fd()), syscall.LOCK_EX), f.SaveHostFile(hostKey, []byte(hostText)))
	_, err = os.Stat(draft.Name())
	must(t, err)
}
