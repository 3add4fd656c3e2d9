package outfile

import (
	"compress/gzip"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFolder moves the test to a folder that holds only the file "old".
func inFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("old", []byte("good"), 0o600))
}

func write(t *testing.T, g *Group, path string) {
	t.Helper()
	w, err := g.Create(path)
	check(t, err)
	_, err = io.WriteString(w, "fresh")
	check(t, err)
}

func wantFolder(t *testing.T, want string) {
	t.Helper()
	entries, err := os.ReadDir(".")
	check(t, err)
	var got []string
	for _, entry := range entries {
		data, err := os.ReadFile(entry.Name())
		check(t, err)
		got = append(got, entry.Name()+"="+string(data))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestDiscardLeavesNoTrace(t *testing.T) {
	inFolder(t)
	var g Group
	write(t, &g, "old")
	write(t, &g, "new")
	g.Discard()
	if _, err := g.Create("late"); err == nil || g.Commit() == nil {
		t.Error("a discarded group went on working")
	}
	wantFolder(t, "old=good")
}

func TestCommitReplacesThroughALinkAndKeepsAFilePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs symbolic links and Unix permissions")
	}
	inFolder(t)
	check(t, os.Symlink("old", "link"))
	var g Group
	write(t, &g, "link")
	write(t, &g, "new")
	write(t, &g, os.DevNull)
	check(t, g.Commit())
	g.Discard()
	wantFolder(t, "link=fresh new=fresh old=fresh")
	if info, err := os.Stat("old"); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v", info.Mode(), err)
	}
}

func TestOneFailedFileStopsAll(t *testing.T) {
	inFolder(t)
	var g Group
	write(t, &g, "old")
	write(t, &g, "new")
	check(t, g.files[1].out.Close())
	_, writeErr := g.files[1].Write([]byte("more"))
	for _, err := range []error{writeErr, g.Commit()} {
		if err == nil || err.Error() != "cannot write new: file already closed" {
			t.Errorf("got %v, want an error with the file's own name", err)
		}
	}
	g.Discard()
	wantFolder(t, "old=good")
}

func TestAFailedRenameNamesNoTemporaryFile(t *testing.T) {
	inFolder(t)
	var g Group
	defer g.Discard()
	write(t, &g, "new")
	check(t, os.Mkdir("new", 0o700))
	if err := g.Commit(); err == nil || strings.Contains(err.Error(), ".weir-") {
		t.Errorf("got %v", err)
	}
}

func TestClashesUnderOtherNames(t *testing.T) {
	inFolder(t)
	check(t, os.Link("old", "hard"))
	var g Group
	defer g.Discard()
	g.Protect(os.Stat("old"))
	write(t, &g, "new")
	for _, path := range []string{"old", "./old", "hard", "./new"} {
		if _, err := g.Create(path); !errors.Is(err, ErrClash) {
			t.Errorf("%s: got %v", path, err)
		}
	}
	if _, err := g.Create("missing/new"); !errors.Is(err, os.ErrNotExist) || !strings.HasPrefix(err.Error(), "cannot write missing/new: ") {
		t.Errorf("got %v", err)
	}
}

func TestGzipByName(t *testing.T) {
	inFolder(t)
	var g Group
	write(t, &g, "new.GZ")
	check(t, g.Commit())
	packed, err := os.Open("new.GZ")
	check(t, err)
	defer packed.Close()
	r, err := gzip.NewReader(packed)
	check(t, err)
	if data, err := io.ReadAll(r); err != nil || string(data) != "fresh" {
		t.Errorf("got %q, %v", data, err)
	}
}
