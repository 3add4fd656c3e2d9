package rundir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFolder(t *testing.T) Folder { return Folder(filepath.Join(t.TempDir(), "weir")) }

func giveUp(holder string) error { return HeldError{holder} }

func TestWaiterLearnsWhoHasTheLockAndGetsItNext(t *testing.T) {
	f := newFolder(t)
	first, err := f.Lock(7, giveUp)
	must(t, err)
	other, err := f.Lock(8, giveUp)
	must(t, err)
	must(t, other.Close())

	var holder string
	second, err := f.Lock(7, func(h string) error { holder = h; return first.Close() })
	must(t, err)
	must(t, second.Close())
	if want := fmt.Sprintf(`pid %d ("rundir.test`, os.Getpid()); !strings.HasPrefix(holder, want) {
		t.Errorf("the holder is %s, want %s...", holder, want)
	}
	if left, _ := filepath.Glob(f.Path("*-*")); left != nil {
		t.Errorf("left behind: %v", left)
	}
}

func TestTheNameThatAKilledHolderLeftIsNotGiven(t *testing.T) {
	f := newFolder(t)
	hold, err := f.Hold("writer")
	must(t, err)
	must(t, hold.file.Close())
	if got := f.holder("writer"); got != "a process that left no name" {
		t.Errorf("the holder is %s", got)
	}
}

func TestFolderThatOthersCouldTamperWithIsRefused(t *testing.T) {
	testnet.RequireRoot(t)
	for want, tamper := range map[string]func(f Folder, victim string) error{
		"writable by others (mode 777)": func(f Folder, _ string) error { return os.Chmod(string(f), 0o777) },
		"writable by others (mode 770)": func(f Folder, _ string) error { return os.Chmod(string(f), 0o770) },
		"belongs to user 65534":         func(f Folder, _ string) error { return os.Chown(string(f), 65534, 0) },
		"lock is a symlink":             func(f Folder, victim string) error { return os.Symlink(victim, f.Path("lock")) },
		"or a special file":             func(f Folder, _ string) error { return unix.Mkfifo(f.Path("lock"), 0o600) },
		"must be a folder": func(f Folder, victim string) error {
			return errors.Join(os.Remove(string(f)), os.Symlink(filepath.Dir(victim), string(f)))
		},
	} {
		f, victim := newFolder(t), filepath.Join(t.TempDir(), "lock")
		must(t, errors.Join(os.Mkdir(string(f), 0o755), tamper(f, victim)))
		if _, err := f.Lock(1, giveUp); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := os.Stat(victim); err == nil {
			t.Errorf("%s: a file was made outside the folder", want)
		}
	}
}
