package release

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheReleasedCommandRuns(t *testing.T) {
	path, err := Build()
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(path, "check", "--per", "src", "--rate", "10pps").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "gets 10pps") {
		t.Errorf("weir check ended with %v, and printed:\n%s", err, out)
	}
}

func TestOutsideACloneTheErrorNamesTheCommit(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	t.Chdir(t.TempDir())
	if _, err := Build(); err == nil || !strings.Contains(err.Error(), Commit) {
		t.Errorf("got %v", err)
	}
}
