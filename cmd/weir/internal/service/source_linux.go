package service

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/weir/weir/cmd/weir/internal/hostfile"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/policer"
)

// A desiredState is the policy that a source's interfaces should run. A new one for the same policy makes
// them take it again, since weir set may have changed what they run.
type desiredState struct {
	policy *policer.Policy
	// kernelBytes is the most memory that one load of it takes.
	kernelBytes uint64
}

func newDesiredState(policy *policer.Policy) *desiredState {
	if policy == nil {
		return nil
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		cpus = runtime.NumCPU() // The load itself will fail, and say why.
	}
	return &desiredState{policy, compile.NewFootprint(policy, cpus).Total()}
}

// A source is one policy, which any number of targets keep, as its files give it over time.
type source struct {
	// file is empty for a policy from flags or standard input. key names it in the state folder.
	file, key string
	log       *slog.Logger
	hangups   chan struct{}
	stop      context.CancelFunc

	// desired is nil until the source has given a valid policy.
	desired atomic.Pointer[desiredState]
	// lastGood is the latest policy that an interface took, or else the one from the state folder.
	lastGood atomic.Pointer[policer.Policy]

	// The rest belongs to the main loop.
	hasRead bool
	// unreadable is why the files now hold no valid policy, or nil.
	unreadable error
	// stored is what the state folder had at the first reading, until the files' own policy runs.
	stored *policer.Policy
	// openReloads counts the reloads whose policy was good, and whose outcome is not known yet.
	openReloads uint64
	lastFailed  bool
	// selectsNone says that there is no interface on which to try a policy.
	selectsNone bool
}

// A delivery is a source's reading, for the main loop.
type delivery struct {
	source *source
	// desired is for the files' policy, or nil if they hold none.
	desired *desiredState
	err     error
	forced  bool
	// stored comes with the first reading, if the state folder has a last good form.
	stored *desiredState
}

func (s *service) startSource(ctx context.Context, item hostfile.Item) *source {
	src := &source{file: item.PolicyFile, log: s.Log, hangups: make(chan struct{}, 1)}
	src.key = fmt.Sprint(item.Direction, " ", item.Interfaces)
	if src.file != "" {
		src.key = absolute(src.file)
	}
	files := &watcher[*policer.Policy]{load: s.Load}
	if s.HostFile != "" {
		src.log = s.Log.With("policy", src.file)
		files.load = fileLoader(src.file, src.log)
	}
	files.log = src.log
	if src.file != "" {
		files.files = []string{src.file}
	}
	ctx, src.stop = context.WithCancel(ctx)
	go func() {
		policy, err := files.value(ctx)
		first := delivery{source: src, desired: newDesiredState(policy), err: err}
		// An error that no file caused is in the command line, and no reason to use an old policy.
		if err == nil || len(files.files) > 0 {
			first.stored = newDesiredState(s.store.policy(src.key))
		}
		send(ctx, s.deliveries, first)
		s.awaitReady(ctx)
		files.follow(ctx, src.hangups, s.notifyReloading, func(r reading[*policer.Policy]) {
			send(ctx, s.deliveries, delivery{source: src, desired: newDesiredState(r.value), err: r.err, forced: r.forced})
		})
	}()
	return src
}

// fileLoader returns a Load for a policy file. It logs a note only if the last load did not have it.
func fileLoader(path string, log *slog.Logger) func() (*policer.Policy, []string, error) {
	var noted atomic.Pointer[[]string]
	noted.Store(new([]string))
	return func() (*policer.Policy, []string, error) {
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			return nil, []string{path}, pipeError(path)
		}
		var notes []string
		defer noted.Store(&notes)
		return policer.Parser{Note: func(note string) {
			if !slices.Contains(*noted.Load(), note) && !slices.Contains(notes, note) {
				log.Warn("reading the policy", "note", note)
			}
			notes = append(notes, note)
		}}.Load(path)
	}
}

// A pipeError has the path of a policy that is a pipe, which is as invalid as a mistake in one.
type pipeError string

func (e pipeError) Error() string {
	return string(e) + ": it is a pipe, which a reload could not read again: save the policy in a file"
}

func (pipeError) Unwrap() error { return policer.ErrInvalid }

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

func send[T any](ctx context.Context, to chan<- T, value T) {
	if ctx.Err() != nil {
		return
	}
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

// receive acts on a source's reading. It leaves the interfaces alone when a file was only touched, unless
// it is forced: a configuration tool's routine run should not lift a block that was set by hand.
func (s *service) receive(d delivery) {
	src := d.source
	src.unreadable = d.err
	if !src.hasRead {
		s.receiveFirst(d)
		return
	}
	if d.err != nil {
		s.countReload(src, d.err)
		return
	}
	src.openReloads++
	switch before := src.desired.Load(); {
	case before == nil:
		s.setDesired(src, d.desired)
	case d.forced || !reflect.DeepEqual(d.desired.policy, before.policy):
		for _, change := range changes(before.policy, d.desired.policy) {
			src.log.Info("changed", "change", change)
		}
		s.setDesired(src, d.desired)
	}
}

func (s *service) receiveFirst(d delivery) {
	src := d.source
	src.hasRead, src.lastFailed = true, d.err != nil
	if d.stored != nil {
		src.stored = d.stored.policy
		src.lastGood.Store(src.stored)
	}
	switch {
	case d.err == nil:
		s.setDesired(src, d.desired)
	case d.stored != nil:
		s.setDesired(src, d.stored)
	}
	if s.started {
		src.logBadStart()
	}
}

func (src *source) logBadStart() {
	switch {
	case src.unreadable == nil:
	case src.stored != nil:
		src.log.Error("bad policy; its last good form is restored", "error", src.unreadable)
	default:
		src.log.Error("bad policy; its interfaces stay as they are", "error", src.unreadable)
	}
}

func (s *service) setDesired(src *source, desired *desiredState) {
	first := src.desired.Swap(desired) == nil
	for _, g := range s.groups {
		if g.target.source == src {
			g.wake()
		}
	}
	for _, m := range s.members {
		if m.target.source == src && m.latest.Load().refusal != nil {
			m.wake()
		}
	}
	if first && s.started {
		s.look() // Interfaces may have waited for this policy under their former target.
	}
}

// concludeReloads takes the reason why some interface lacks the source's policy, or nil.
func (s *service) concludeReloads(src *source, failure error) {
	for ; src.openReloads > 0; src.openReloads-- {
		s.countReload(src, failure)
	}
	// A reload that failed is put right when the last interface takes the policy after all.
	src.lastFailed = src.unreadable != nil || (src.lastFailed || src.isRestored()) && failure != nil
	if !src.lastFailed && src.lastGood.Load() != src.stored {
		src.stored = nil
	}
}

// isRestored reports whether the latest policy to run came from the state folder.
func (src *source) isRestored() bool { return src.stored != nil && src.lastGood.Load() == src.stored }

func (s *service) countReload(src *source, failure error) {
	src.lastFailed = failure != nil || src.unreadable != nil
	s.count(failure)
	if failure != nil {
		src.log.Error("reload failed; the last good policy stays", "error", failure)
		return
	}
	src.log.Info("reloaded", "rules", len(src.desired.Load().policy.Rules))
}

// count comes before the log's line, so that whoever reads that finds the metrics in step with it.
func (s *service) count(failure error) {
	s.reloads.Total++
	if failure != nil {
		s.reloads.Failures++
	}
	s.publish()
	s.notify(daemon.SdNotifyReady)
}
