package loader

import (
	"bytes"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestPolicingOutlivesTheHandleAndEndsWithDetach(t *testing.T) {
	each(t, onVeth, testnet.Options{}, func(r *rig) {
		first := r.attach(tenEach)
		r.check(errors.Join(first.Close(), first.Close()))
		_, err := first.Stats()
		r.is(err, os.ErrClosed)
		equal(r, "packets through", r.through(heavy, 25), 10)

		a := r.list()[0]
		equal(r, "dropped", r.stats(a).Dropped, packets(15, 100))
		r.check(errors.Join(a.Detach(), a.Detach()))
		equal(r, "packets through after detach", r.through(heavy, 25), 25)
		_, err = a.Stats()
		r.is(err, ErrNotAttached)
		r.is(a.Update(setKey("burst", "5")), ErrNotAttached)

		r.attach(plenty)
		equal(r, "the rule that the old handle sees", r.stats(a).Rules[0], policer.RuleStats{Name: "plenty"})
	})
}

func TestTheDirectionsAreApart(t *testing.T) {
	each(t, []place{atIngress, atClsactIngress}, testnet.Options{}, func(r *rig) {
		in := r.attach(tenEach)
		out, err := r.tryAttach(testnet.Device, policyOf(plenty), Options{Direction: Egress})
		r.check(err)
		equal(r, "attachments", len(r.list()), 2)
		equal(r, "packets through", r.through(heavy, 25), 10)
		equal(r, "egress total", r.stats(out).Total, policer.Count{})
		r.check(out.Detach())
		equal(r, "ingress total", r.stats(in).Total, packets(25, 100))
	})
}

func TestAnAttachmentSurvivesDownAndRenameAndGoesWithItsInterface(t *testing.T) {
	each(t, onVeth, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		equal(r, "packets through", r.through(heavy, 25), 10)

		r.check(errors.Join(r.Host.Netlink.LinkSetDown(r.Host.Link), r.Host.Netlink.LinkSetName(r.Host.Link, "wan")))
		r.check(testnet.AddVeth(r.Host.Namespace, testnet.Device, r.Host.Namespace, "spare"))
		r.check(a.Update(setKey("burst", "9")))
		info, err := a.Info()
		r.check(err)
		equal(r, "name", info.Interface, "wan")
		r.is(r.Host.Do(func() error {
			_, err := Open(testnet.Device, r.direction)
			return err
		}), ErrNotAttached)

		r.check(r.Connect(testnet.Options{}))
		equal(r, "packets of the old source", r.through(heavy, 25), 0)
		equal(r, "packets of a new source", r.through(light, 25), 9)

		var objects kernelObjects
		objects.note(r, a)
		r.stats(a)
		r.check(r.Host.Netlink.LinkDel(r.Host.Link))
		_, err = a.Stats()
		r.is(err, ErrNotAttached)
		r.is(a.Update(setKey("burst", "8")), ErrNoInterface)
		r.check(a.Detach())
		r.eventually("the program and its maps are freed", objects.freed)
	})
}

// kernelObjects are this test's programs and maps, among all those on the machine.
type kernelObjects struct {
	programs []ebpf.ProgramID
	maps     []ebpf.MapID
}

func (k *kernelObjects) note(r *rig, a *Attachment) {
	id, maps := r.running(a)
	if len(maps) == 0 {
		r.Fatal("the program shows no maps")
	}
	k.programs, k.maps = append(k.programs, id), append(k.maps, maps...)
}

func (k *kernelObjects) freed() bool {
	return !slices.ContainsFunc(k.programs, func(id ebpf.ProgramID) bool {
		next, err := ebpf.ProgramGetNextID(id - 1)
		return err == nil && next == id
	}) && !slices.ContainsFunc(k.maps, func(id ebpf.MapID) bool {
		next, err := ebpf.MapGetNextID(id - 1)
		return err == nil && next == id
	})
}

// This test runs alone, and without the garbage collector, whose finalizers would hide a leak.
func TestNothingLeaks(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for _, p := range distinct(threePoints) {
		r := newRig(t, p, testnet.Options{})
		var objects kernelObjects
		everything := func() {
			a := r.attach(tenEach)
			objects.note(r, a)
			r.stats(a)
			r.check(a.Update(setKey("max-flows", "128")))
			objects.note(r, a)
			r.check(r.attach(plenty).Close())
			objects.note(r, a)
			r.flows(a, "")
			r.policy(a)
			r.hookOf(a)
			r.check(errors.Join(a.Reset(""), r.list()[0].Close()))
			r.refused(a.Update(setKey("action", "delay")))
			r.refused(a.Reset("none"))
			_, err := r.tryAttach("lo", policyOf(tenEach), Options{Hook: XDP})
			r.refused(err)
			engine, err := NewEngine(policyOf(tenEach), r.hook)
			r.check(err)
			r.check(errors.Join(engine.Update(setKey("burst", "5")), engine.Close(), a.Detach(), a.Close()))
		}
		everything() // The first round opens what the runtime and the libraries keep for good.
		before := r.held()
		everything()
		equal(r, p.name+": descriptors and mapped maps", r.held(), before)
		r.eventually("programs and maps are freed", objects.freed)
	}
}

func (r *rig) held() [2]int {
	descriptors, errFDs := os.ReadDir("/proc/self/fd")
	mappings, errMaps := os.ReadFile("/proc/self/maps")
	r.check(errors.Join(errFDs, errMaps))
	return [2]int{len(descriptors), bytes.Count(mappings, []byte("bpf-map"))}
}

func TestAnUnknownLayoutIsReportedKeepsPolicingAndCanBeReplaced(t *testing.T) {
	each(t, threePoints, testnet.Options{}, func(r *rig) {
		const unknownLayout = 127
		attachFromTheFuture := func() { r.forgeRecord(r.attach(tenEach), "weir_index", unknownLayout, "") }
		attachFromTheFuture()
		a := r.list()[0]
		equal(r, "packets through", r.through(heavy, 25), 10)
		equal(r, "hook", r.hookOf(a), r.hook)
		equal(r, "rule", r.policy(a).Rules[0].Name, "ten")
		_, err := a.Stats()
		r.refused(err, "keeps policing", "weir attach")
		for _, err := range []error{err, a.Reset(""), a.Flows("", nil)} {
			r.is(err, ErrLayout)
		}

		r.noted(r.attach(tenEach), "start afresh")
		equal(r, "packets through new tables", r.through(heavy, 25), 10)
		equal(r, "total", r.stats(a).Total, packets(25, 100))

		attachFromTheFuture()
		r.check(a.Detach())
		equal(r, "packets through after detach", r.through(heavy, 25), 25)
	})
}
