package state

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

const (
	magic   = "weir state "
	version = 1
)

// A Folder is the path of a state folder. The first write makes it.
type Folder string

// Check refuses a folder in which another user could plant a policy or a ban.
func (f Folder) Check() error {
	info, err := os.Stat(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot use the state folder %s: %w", f, causeOf(err))
	}
	switch owner := int(info.Sys().(*syscall.Stat_t).Uid); {
	case !info.IsDir():
		return fmt.Errorf("%s is a file, and the state needs a folder, such as /var/lib/weir", f)
	case owner != 0 && owner != os.Geteuid(), info.Mode()&0o022 != 0:
		return fmt.Errorf("other users can write to %s, and could plant policies and bans there: "+
			"give the state a folder that only root can write to", f)
	}
	return nil
}

// A file is the place of one copy. Its key says what it is a copy of.
type file struct {
	folder    Folder
	kind, key string
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// path has the end of the key for people to read, and a hash that keeps similar keys apart.
func (f file) path() string {
	const maxReadableBytes = 64
	readable := unsafeInName.ReplaceAllString(f.key, "-")
	readable = strings.Trim(readable[max(0, len(readable)-maxReadableBytes):], "-")
	hash := sha256.Sum256([]byte(f.key))
	return filepath.Join(string(f.folder), fmt.Sprintf("%s-%x.%s", readable, hash[:6], f.kind))
}

func (f file) header(body []byte) []byte {
	header := fmt.Appendf(nil, "%s%d\n%s %+q\n", magic, version, f.kind, f.key)
	hash := sha256.New()
	hash.Write(header)
	hash.Write(body)
	return fmt.Appendf(header, "%x\n", hash.Sum(nil))
}

func (f file) write(body []byte) error {
	if err := f.replace(body); err != nil {
		return fmt.Errorf("cannot write %s, so any earlier copy stays: %w", f.path(), causeOf(err))
	}
	return nil
}

func (f file) replace(body []byte) error {
	dir := string(f.folder)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f.removeDrafts()
	draft, err := renameio.NewPendingFile(f.path(), renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }() // The next write removes a draft that stays.
	// Without the lock, the worst is that another service removes the draft, and the write is tried again.
	_ = syscall.Flock(int(draft.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if _, err := draft.Write(append(f.header(body), body...)); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}

// removeDrafts removes what crashes have left, which would fill the disk in time. A draft that is
// locked belongs to another service that shares the folder.
func (f file) removeDrafts() {
	names, _ := fs.Glob(os.DirFS(string(f.folder)), "."+filepath.Base(f.path())+"*")
	for _, name := range names {
		draft, err := os.OpenFile(filepath.Join(string(f.folder), name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if !errors.Is(syscall.Flock(int(draft.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
			_ = os.Remove(draft.Name())
		}
		_ = draft.Close()
	}
}

func (f file) remove() error {
	if err := os.Remove(f.path()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove %s: %w", f.path(), causeOf(err))
	}
	return nil
}

// read gives the body to decode, if there is a copy. One that is damaged is set aside.
func (f file) read(decode func(body []byte) error) error {
	info, err := os.Stat(f.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !info.Mode().IsRegular() {
		return f.setAside(errors.New("it is not a plain file"))
	}
	data, err := os.ReadFile(f.path())
	if err != nil {
		return f.setAside(causeOf(err))
	}
	body, err := f.bodyOf(data)
	if err == nil {
		err = decode(body)
	}
	if err != nil {
		return f.setAside(err)
	}
	return nil
}

func (f file) bodyOf(data []byte) ([]byte, error) {
	const headerLines = 3
	parts := bytes.SplitN(data, []byte("\n"), headerLines+1)
	var found int
	if _, err := fmt.Sscanf(string(parts[0]), magic+"%d", &found); err == nil && found > version {
		return nil, fmt.Errorf("a later weir wrote it, in version %d, and this one reads up to version %d", found, version)
	}
	body := parts[len(parts)-1]
	if !bytes.Equal(data[:len(data)-len(body)], f.header(body)) {
		return nil, errors.New("it is damaged, as its checksum shows")
	}
	return body, nil
}

func (f file) setAside(cause error) error {
	aside := f.path() + ".damaged"
	if err := os.Rename(f.path(), aside); err != nil {
		return fmt.Errorf("cannot use %s: %w; nor can it be set aside: %w", f.path(), cause, causeOf(err))
	}
	return fmt.Errorf("cannot use %s: %w; it is set aside as %s", f.path(), cause, filepath.Base(aside))
}

// causeOf leaves out the paths in a system call's error, which may be a draft's.
func causeOf(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
