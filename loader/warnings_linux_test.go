package loader

import (
	"errors"
	"strings"
	"testing"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// warned checks the kinds of the attachment's warnings, and returns their texts.
func (r *rig) warned(a *Attachment, kinds ...string) (texts string) {
	r.Helper()
	warnings, err := a.Warnings()
	r.check(err)
	var got []string
	for _, w := range warnings {
		got, texts = append(got, w.Kind), texts+w.Text
	}
	equal(r, "warnings", strings.Join(got, " "), strings.Join(kinds, " "))
	return texts
}

// jumpAhead attaches as Cilium does: first in tcx or, without that, at priority 1.
func (w witness) jumpAhead() {
	if err := w.Host.Do(func() error { return attachTCX(w.Host.Link, w.direction, w.program, link.Head()) }); errors.Is(err, unix.EINVAL) {
		w.onClsact(1)
	} else {
		w.check(err)
	}
}

func TestAProgramThatComesAheadIsReported(t *testing.T) {
	each(t, onTC, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		r.newWitness().onClsact(2)
		r.warned(a)
		equal(r, "packets through", r.through(heavy, 25), 10)
		r.newWitness().jumpAhead()
		r.warned(a, "filter_ahead")
		equal(r, "packets through behind it", r.through(heavy, 25), 25)

		r.noted(r.attach(tenEach, plenty), "other TC filters run before")
		r.check(a.Detach())
		_, err := a.Warnings()
		r.is(err, ErrNotAttached)
	})
}

func TestANewerFilterAtTheSamePriorityIsReported(t *testing.T) {
	each(t, []place{atClsactIngress, atClsactEgress}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		r.newWitness().onClsact(1)
		if text := r.warned(a, "filter_ahead"); !strings.Contains(text, "bpf filter at priority 1") {
			r.Errorf("%q does not name the filter", text)
		}
		equal(r, "packets through", r.through(heavy, 25), 25)

		r.check(a.Detach())
		r.warned(r.attach(tenEach))
		equal(r, "packets through after attaching afresh", r.through(heavy, 25), 10)
	})
}
