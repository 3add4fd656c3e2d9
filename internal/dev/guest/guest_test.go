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

func TestFolderWithoutKernelIsNamed(t *testing.T) {
	empty := t.TempDir()
	t.Setenv("WEIR_GUEST_KERNEL", empty)
	if _, err := findKernel(t.Context()); err == nil || !strings.Contains(err.Error(), empty) {
		t.Errorf("got %v, want an error that names %s", err, empty)
	}
}
