package policyflags

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weir/weir/policer"
)

func TestFlagsReportTheirFilesAfterAFailure(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string][]string{
		"-f p.yaml": {"p.yaml"},
		"--per src --rate 1pps --pools-file t.csv":                                {"t.csv"},
		"--src @a,10.0.0.1 --dst @b --per src --rate 1pps --overrides-file c.csv": {"a", "b", "c.csv"},
	} {
		cmd := new(cobra.Command)
		flags := Add(cmd)
		if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if _, err := flags.Load(); err == nil || !slices.Equal(flags.Files(), want) {
				t.Errorf("%s: got files %q and error %v, want %q and an error", line, flags.Files(), err, want)
			}
		}
	}
}

func TestChangeFlags(t *testing.T) {
	values := func(line string) (map[string]string, error) {
		cmd := new(cobra.Command)
		flags := AddChange(cmd)
		if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		return flags.Values()
	}
	got, err := values("--group a --block=false --clear burst,Until")
	if want := map[string]string{"group": "a", "block": "false", "burst": "", "until": ""}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if _, err := values("--burst 5 --clear burst"); !errors.Is(err, policer.ErrInvalid) {
		t.Errorf("setting and clearing one key gave %v, want a usage error", err)
	}
}

func TestReloadDoesNotRepeatANoteAndNamesAreEscaped(t *testing.T) {
	t.Chdir(t.TempDir())
	const name = "a\x1b[2J"
	cmd, notes := new(cobra.Command), new(strings.Builder)
	cmd.SetErr(notes)
	flags := Add(cmd)
	if err := cmd.ParseFlags([]string{"--block", "--src", "@" + name}); err != nil {
		t.Fatal(err)
	}
	for _, title := range []string{"May", "May", "June"} {
		if err := os.WriteFile(name, []byte(title+"\n192.0.2.7\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := flags.Load(); err != nil {
			t.Fatal(err)
		}
	}
	if strings.Count(notes.String(), `note: a\x1b[2J: skipped`) != 2 {
		t.Errorf("got %q, want a note for each of the two titles", notes)
	}
}
