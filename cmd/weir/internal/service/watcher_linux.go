package service

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pollFilesEvery = 250 * time.Millisecond
	// readAttempts bounds the reading of files that will not hold still.
	readAttempts = 3
	// A read that takes slowRead is logged, and one that takes maxRead has failed.
	slowRead, maxRead = 5 * time.Second, 2 * time.Minute
)

// A watcher reads a policy or a host file, and notices when its files change.
//
// It polls. stat follows symlinks, so a write, a rename, a swapped symlink anywhere in the
// path and a folder that comes back all look alike, on network file systems too. inotify
// would need a case for each.
type watcher[T any] struct {
	load  func() (T, []string, error)
	log   *slog.Logger
	files []string
	// read is how the files stood at the last read, and polled at the last poll.
	read, polled versions
}

// A version differs whenever a file may. A missing file has the zero version.
type version struct {
	device, inode uint64
	sizeBytes     int64
	changed       unix.Timespec
}

type versions map[string]version

func versionsOf(files []string) versions {
	all := make(versions, len(files))
	for _, file := range files {
		var stat unix.Stat_t
		_ = unix.Stat(file, &stat) // Reading the policy reports the error.
		all[file] = version{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
	}
	return all
}

// value reads again if the files changed under it, or were not the ones that it expected,
// so that it does not pair an old policy with a new overrides file.
func (w *watcher[T]) value(ctx context.Context) (value T, err error) {
	for range readAttempts {
		w.read = versionsOf(w.files)
		value, err = w.loadInTime(ctx)
		if ctx.Err() != nil || maps.Equal(w.read, versionsOf(w.files)) {
			break
		}
	}
	return value, err
}

// loadInTime leaves a load behind if it takes too long, or is slow and out of date already.
// Nothing can interrupt the opening of a FIFO, or a read from a dead network file system.
func (w *watcher[T]) loadInTime(ctx context.Context) (none T, _ error) {
	type result struct {
		value T
		files []string
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, files, err := w.load()
		done <- result{value, files, err}
	}()
	const hint = "is one of its files a FIFO, or on a file system that does not answer?"
	start, warned := time.Now(), false
	for {
		select {
		case r := <-done:
			w.files = r.files
			return r.value, r.err
		case <-ctx.Done():
			return none, ctx.Err()
		case <-time.After(slowRead):
		}
		if waited := time.Since(start); waited > maxRead || !maps.Equal(w.read, versionsOf(w.files)) {
			return none, fmt.Errorf("gave up reading the policy after %v: %s", waited.Round(time.Second), hint)
		}
		if !warned {
			warned = true
			w.log.Warn("still reading the policy: " + hint)
		}
	}
}

// A reading is the outcome of reading the files again.
type reading[T any] struct {
	value T
	err   error
	// forced says that a signal asked for it, and not a change to a file.
	forced bool
}

// follow reads again whenever a file changes or a signal comes, until ctx ends.
// It calls begin before each reading, and deliver after it.
func (w *watcher[T]) follow(ctx context.Context, signals <-chan struct{}, begin func(), deliver func(reading[T])) {
	poll := time.NewTicker(pollFilesEvery)
	defer poll.Stop()
	for {
		var r reading[T]
		select {
		case <-ctx.Done():
			return
		case <-signals:
			r.forced = true
		case <-poll.C:
			if !w.changed() {
				continue
			}
		}
		begin()
		r.value, r.err = w.value(ctx)
		if ctx.Err() != nil {
			return
		}
		deliver(r)
	}
}

// changed waits until two polls agree, to let a writer finish.
func (w *watcher[T]) changed() bool {
	now := versionsOf(w.files)
	settled := maps.Equal(now, w.polled)
	w.polled = now
	return settled && !maps.Equal(now, w.read)
}
