package guest

import (
	"os/exec"
	"strings"
	"testing"
)

func TestQuotedWordsReachTheProgramUnchanged(t *testing.T) {
	words := []string{"-test.run=^(A|B)$", "two words", "it's", "", "$HOME `id` \\", "line\nbreak"}
	out, err := exec.Command("sh", "-c", `printf '%s|' `+quote(words...)).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}

func TestAKernelThatCannotBeHadSaysWhatToDo(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	// Without apt, nothing can be fetched.
	t.Setenv("PATH", home)
	for version, want := range map[string]string{Oldest: "6.1.*-cloud-amd64 into " + home, "5.4": "choose from [6.1 6.12]"} {
		if _, err := findKernel(t.Context(), version); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error that says %q", version, err, want)
		}
	}
}
