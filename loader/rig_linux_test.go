package loader

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/policer"
)

// An interface's alias asks for what a veth on a new kernel would not get: clsact, or a driver's name.
const aliasClsact, aliasNIC = "clsact", "ixgbe"

// aliasedHost is this host, except where an interface's alias says otherwise.
func aliasedHost() host {
	h := thisHost()
	h.driverOf = func(dev *hooks.Device) string { return cmp.Or(dev.Attrs().Alias, dev.Driver()) }
	h.newPoint = func(dev *hooks.Device, egress, xdp bool) hooks.Point {
		if dev.Attrs().Alias == aliasClsact {
			return hooks.Clsact(dev, egress)
		}
		return hooks.NewPoint(dev, egress, xdp)
	}
	return h
}

func TestMain(m *testing.M) {
	if job := os.Getenv(childVariable); job != "" {
		os.Exit(runChild(job))
	}
	os.Exit(m.Run())
}

// A place is one way to be attached.
type place struct {
	name      string
	hook      Hook
	direction Direction
	alias     string
	tun       bool
}

var (
	atXDP           = place{name: "xdp", hook: XDP}
	atIngress       = place{name: "tc-ingress", hook: TC}
	atEgress        = place{name: "tc-egress", hook: TC, direction: Egress}
	atClsactIngress = place{name: "clsact-ingress", hook: TC, alias: aliasClsact}
	atClsactEgress  = place{name: "clsact-egress", hook: TC, direction: Egress, alias: aliasClsact}

	threeHooks  = []place{atXDP, atIngress, atEgress}
	threePoints = []place{atXDP, atIngress, atClsactEgress}
	onTC        = []place{atIngress, atEgress, atClsactIngress, atClsactEgress}
	onVeth      = append([]place{atXDP}, onTC...)
	onTun       = []place{
		{name: "tun-ingress", hook: TC, tun: true},
		{name: "tun-egress", hook: TC, direction: Egress, tun: true},
	}
	vethAndTun = append(threeHooks[:3:3], onTun...)
)

// A rig is a test network whose host is policed at one place. Its methods end the test on error.
type rig struct {
	*testing.T
	*testnet.Pair
	place
	// from and to are the ends between which policed packets go.
	from, to *testnet.End
	// sink is at port 9 of to's IPv4 address.
	sink *testnet.Receiver
}

func newRig(t *testing.T, p place, o testnet.Options) *rig {
	t.Helper()
	o.Tun = p.tun
	r := &rig{T: t, Pair: testnet.New(t, o), place: p}
	r.from, r.to = &r.Peer, &r.Host
	if p.direction == Egress {
		r.from, r.to = r.to, r.from
	}
	r.check(r.Host.Netlink.LinkSetAlias(r.Host.Link, p.alias))
	r.sink = r.receiver(r.to.Addr4, 9)
	return r
}

// each runs a test at each of the places, on a network of its own.
func each(t *testing.T, places []place, o testnet.Options, test func(*rig)) {
	testnet.RequireRoot(t)
	t.Parallel()
	for _, p := range distinct(places) {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, p, o))
		})
	}
}

// distinct leaves out forced clsact on a kernel where the other TC places are clsact anyway.
func distinct(places []place) []place {
	const loopbackIndex = 1
	_, err := link.QueryPrograms(link.QueryOptions{Target: loopbackIndex, Attach: ebpf.AttachTCXIngress})
	if !errors.Is(err, unix.EINVAL) || !slices.ContainsFunc(places, func(p place) bool { return p == atIngress || p == atEgress }) {
		return places
	}
	return slices.DeleteFunc(slices.Clone(places), func(p place) bool { return p.alias == aliasClsact })
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// refused checks for an error of one line that holds each of the words.
func (r *rig) refused(err error, words ...string) {
	r.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") {
		r.Fatalf("got %v, want an error of one line about %q", err, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.Errorf("%q does not say %q", err, word)
		}
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// policyOf makes a policy of rules, each a YAML mapping without its braces.
func policyOf(rules ...string) *policer.Policy {
	p, err := policer.Parse([]byte("rules: [{" + strings.Join(rules, "}, {") + "}]"))
	if err != nil {
		panic(err)
	}
	return p
}

// tenEach lets ten packets of each source through, and no more while a test lasts.
const tenEach = "name: ten, per: src, rate: 1/day, burst: 10, max-flows: 64"

func (r *rig) tryAttach(dev string, p *policer.Policy, o Options) (a *Attachment, err error) {
	err = r.Host.Do(func() (err error) {
		a, err = aliasedHost().attach(dev, p, o)
		if err == nil {
			r.Cleanup(func() { _ = a.Close() })
		}
		return err
	})
	return a, err
}

func (r *rig) options() Options { return Options{Direction: r.direction, Hook: r.hook} }

func (r *rig) attach(rules ...string) *Attachment {
	r.Helper()
	a, err := r.tryAttach(testnet.Device, policyOf(rules...), r.options())
	r.check(err)
	return a
}

func (r *rig) attachError(rules ...string) error {
	_, err := r.tryAttach(testnet.Device, policyOf(rules...), r.options())
	return err
}

// list returns the host's attachments.
func (r *rig) list() (all []*Attachment) {
	r.Helper()
	r.check(r.Host.Do(func() (err error) {
		all, err = List()
		return err
	}))
	for _, a := range all {
		r.Cleanup(func() { _ = a.Close() })
	}
	return all
}

// running returns the ids of the attached program and of its maps.
func (r *rig) running(a *Attachment) (id ebpf.ProgramID, maps []ebpf.MapID) {
	r.Helper()
	r.check(a.read(func(_ *device, now *running) error {
		info, err := now.program.Info()
		if err == nil {
			id = now.ID
			maps, _ = info.MapIDs()
		}
		return err
	}))
	return id, maps
}

func (r *rig) programID(a *Attachment) ebpf.ProgramID {
	r.Helper()
	id, _ := r.running(a)
	return id
}

func (r *rig) stats(a *Attachment) policer.Stats {
	r.Helper()
	stats, err := a.Stats()
	r.check(err)
	return stats
}

func (r *rig) policy(a *Attachment) *policer.Policy {
	r.Helper()
	p, err := a.Policy()
	r.check(err)
	return p
}

// flows returns what each flow matched, by its name.
func (r *rig) flows(a *Attachment, rule string) map[string]policer.Count {
	r.Helper()
	flows := map[string]policer.Count{}
	r.check(a.Flows(rule, func(f policer.FlowStats) error {
		flows[f.Flow.String()] = f.Matched
		return nil
	}))
	return flows
}

func (r *rig) receiver(addr netip.Addr, port uint16) *testnet.Receiver {
	r.Helper()
	receiver, err := r.to.NewReceiver(netip.AddrPortFrom(addr, port))
	r.check(err)
	r.Cleanup(receiver.Close)
	return receiver
}

// sender sends from the source to a port at the far end's address of the same family.
func (r *rig) sender(source string, port uint16) *testnet.Sender {
	r.Helper()
	from, to := netip.MustParseAddr(source), r.to.Addr4
	if from.Is6() {
		to = r.to.Addr6
	}
	s, err := r.from.NewSender(netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, port))
	r.check(err)
	r.Cleanup(s.Close)
	return s
}

// through sends packets of 100 bytes from an IPv4 source, and returns how many arrive.
func (r *rig) through(source string, packets int) int {
	r.Helper()
	r.check(r.sender(source, 9).Send(packets))
	return r.arrived()[netip.MustParseAddr(source)]
}

func (r *rig) arrived() map[netip.Addr]int {
	r.Helper()
	counts, err := r.sink.Count()
	r.check(err)
	return counts
}

func (r *rig) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Errorf("got %v, want %v", err, target)
	}
}

// scaled returns less work under -short, which is how the tests run in an emulated guest.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

func packets(n, bytesEach uint64) policer.Count {
	return policer.Count{Packets: n, Bytes: n * bytesEach}
}
