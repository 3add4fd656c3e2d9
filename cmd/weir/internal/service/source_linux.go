package service

import (
	"maps"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/policer"
)

// readAttempts bounds the reading of files that will not hold still.
const readAttempts = 3

// A source reads the policy and notices when its files change.
//
// It polls. stat follows symlinks, so a write, a rename, a swapped symlink anywhere in the
// path and a folder that comes back all look alike, on network file systems too. inotify
// would need a case for each.
type source struct {
	load  func() (*policer.Policy, []string, error)
	files []string
	// read is how the files stood at the last read, and polled at the last poll.
	read, polled stamps
}

// A stamp differs whenever a file may. A missing file has the zero stamp.
type stamp struct {
	device, inode uint64
	sizeBytes     int64
	changed       unix.Timespec
}

type stamps map[string]stamp

func stampsOf(files []string) stamps {
	all := make(stamps, len(files))
	for _, file := range files {
		var stat unix.Stat_t
		_ = unix.Stat(file, &stat) // Reading the policy reports the error.
		all[file] = stamp{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
	}
	return all
}

// policy reads again if the files changed under it, or were not the ones that it expected,
// so that it does not pair an old policy with a new overrides file.
func (s *source) policy() (policy *policer.Policy, err error) {
	for range readAttempts {
		s.read = stampsOf(s.files)
		policy, s.files, err = s.load()
		if maps.Equal(s.read, stampsOf(s.files)) {
			break
		}
	}
	return policy, err
}

// changed waits until two polls agree, to let a writer finish.
func (s *source) changed() bool {
	now := stampsOf(s.files)
	settled := maps.Equal(now, s.polled)
	s.polled = now
	return settled && !maps.Equal(now, s.read)
}
