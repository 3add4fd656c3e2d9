//go:build linux

package datapath

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestAWriterThatDiesBeforeItsCommitChangesNothing(t *testing.T) {
	testnet.RequireRoot(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	blocking := func(flows string) *policer.Policy {
		return policyOf(t, "per: src, rate: 1000/s, overrides: [{flow: "+flows+", block: true}]")
	}
	r, err := NewRunner(blocking("192.0.2.1"), Target{XDP: true})
	check(err)
	defer r.Close()
	// want sends from 192.0.2.1 and the two addresses after it.
	want := func(policy *policer.Policy, dropped [3]bool) {
		t.Helper()
		for i := range dropped {
			header := []byte{0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 192, 0, 2, byte(1 + i), 203, 0, 113, 1}
			d, err := r.Judge(policer.Packet{Time: time.Unix(1, 0), Data: append([]byte{12: 8, 13: 0}, header...)})
			check(err)
			if (d.Verdict == policer.Drop) != dropped[i] {
				t.Errorf("source %d: %v", 1+i, d.Verdict)
			}
		}
		if stored, err := StoredPolicy(r.running.program); err != nil || !reflect.DeepEqual(stored, policy) {
			t.Errorf("stored is %+v, %v", stored, err)
		}
	}
	plan := func(next *policer.Policy) (*Change, error) {
		view, err := Read(r.running.program)
		check(err)
		return r.running.Plan(view, next)
	}

	change, err := plan(blocking("192.0.2.2"))
	check(err)
	check(change.Commit())
	// No entry remembers terms under this epoch yet, so the packets below read what is half written.
	change, err = plan(blocking("[192.0.2.1, 192.0.2.3]"))
	check(err)
	revision, _ := change.journal.committed()
	check(change.write(revision))
	want(blocking("192.0.2.2"), [3]bool{false, true, false})

	if _, err := plan(blocking("192.0.2.1")); !errors.Is(err, ErrNotInPlace) {
		t.Errorf("the next change would build on the unfinished one: %v", err)
	}
	check(r.Update(func(p *policer.Policy) error { *p = *blocking("192.0.2.1"); return nil }))
	want(blocking("192.0.2.1"), [3]bool{true, false, false})
}
