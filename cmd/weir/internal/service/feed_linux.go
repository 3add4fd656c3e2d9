package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/policer"
)

// A wish asks a feed's interfaces to take a policy. A new wish for the same policy makes them take it
// again, since weir set may have changed what they run.
type wish struct {
	policy *policer.Policy
	// kernelBytes is the most memory that one load of it takes.
	kernelBytes uint64
}

func newWish(policy *policer.Policy) *wish {
	if policy == nil {
		return nil
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		cpus = runtime.NumCPU() // The load itself will fail, and say why.
	}
	return &wish{policy, compile.NewFootprint(policy, cpus).Total()}
}

// A feed is one policy, which any number of duties keep, as its files give it over time.
type feed struct {
	// file is empty for a policy from flags or standard input. key names it in the state folder.
	file, key string
	log       *slog.Logger
	hangups   chan struct{}
	stop      context.CancelFunc

	// wanted is nil until the feed has given a valid policy.
	wanted atomic.Pointer[wish]
	// proven is the latest policy that an interface took, or else the one from the state folder.
	proven atomic.Pointer[policer.Policy]

	// The rest belongs to the service's loop.
	hasRead bool
	// unreadable is why the files now hold no valid policy, or nil.
	unreadable error
	// stored is what the state folder had at the first reading, until the files' own policy runs.
	stored *policer.Policy
	// openReloads counts the reloads whose policy was good, and whose outcome is not known yet.
	openReloads uint64
	lastFailed  bool
	// selectsNone says that there is no interface on which to prove a policy.
	selectsNone bool
}

// A delivery is a feed's reading, for the service's loop.
type delivery struct {
	feed *feed
	// wish is for the files' policy, or nil if they hold none.
	wish   *wish
	err    error
	forced bool
	// stored comes with the first reading, if the state folder has a last good form.
	stored *wish
}

func (s *service) startFeed(ctx context.Context, d Duty) *feed {
	f := &feed{file: d.PolicyFile, key: fmt.Sprint(d.Direction, " ", d.Interfaces), log: s.Log, hangups: make(chan struct{}, 1)}
	if f.file != "" {
		f.key = absolute(f.file)
	}
	files := &source[*policer.Policy]{load: s.Load}
	if s.HostFile != "" {
		f.log = s.Log.With("policy", f.file)
		files.load = fileLoader(f.file, f.log)
	}
	if files.log = f.log; f.file != "" {
		files.files = []string{f.file}
	}
	ctx, f.stop = context.WithCancel(ctx)
	go func() {
		policy, err := files.value(ctx)
		first := delivery{feed: f, wish: newWish(policy), err: err}
		// An error that no file caused is in the command line, and no reason to use an old policy.
		if err == nil || len(files.files) > 0 {
			first.stored = newWish(s.archive.policy(f.key))
		}
		send(ctx, s.deliveries, first)
		s.awaitReady(ctx)
		files.follow(ctx, f.hangups, s.notifyReloading, func(r reading[*policer.Policy]) {
			send(ctx, s.deliveries, delivery{feed: f, wish: newWish(r.value), err: r.err, forced: r.forced})
		})
	}()
	return f
}

// fileLoader returns a Load for a policy file. It logs a note only if the last load did not have it.
func fileLoader(path string, log *slog.Logger) func() (*policer.Policy, []string, error) {
	var noted atomic.Pointer[[]string]
	noted.Store(new([]string))
	return func() (*policer.Policy, []string, error) {
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			return nil, []string{path}, hostFileError{path, 0, errors.New("it is a pipe, which a reload could not read again: save the policy in a file")}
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
