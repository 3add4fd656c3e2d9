package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weir/weir/policer"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestEveryWayOfChangingAFileIsNoticedOnce(t *testing.T) {
	// The sleep outlasts a tick of the clock that dates files.
	const plain = "mkdir etc; echo a >etc/policy; sleep 0.02"
	for name, c := range map[string]struct{ before, change string }{
		"written":         {plain, "echo b >etc/policy"},
		"old mtime kept":  {plain, "echo b >new; touch -r etc/policy new; cp -p new etc/policy"},
		"renamed over":    {plain, "echo b >new; mv new etc/policy"},
		"folder replaced": {plain, "mv etc old; mkdir etc; echo b >etc/policy"},
		"removed":         {plain, "rm etc/policy"},
		"made readable":   {plain, "chmod 600 etc/policy"},
		"created at last": {"true", "mkdir etc; echo a >etc/policy"},
		"ConfigMap's swap": {
			"mkdir -p etc/..1; cd etc; echo a >..1/policy; ln -s ..1 ..data; ln -s ..data/policy policy",
			"cd etc; mkdir ..2; echo b >..2/policy; ln -s ..2 ..new; mv -T ..new ..data; rm -r ..1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, c.before)
			w := watcher[*policer.Policy]{load: func() (*policer.Policy, []string, error) {
				return nil, []string{filepath.Join(dir, "etc", "policy")}, nil
			}}
			expect := func(when string, want ...bool) {
				t.Helper()
				for poll := range want {
					if _, got := w.poll(t.Context()); got != want[poll] {
						t.Errorf("poll %d %s: changed is %v", poll+1, when, got)
					}
				}
			}
			_, _ = w.value(t.Context())
			expect("before the change", false, false)
			shell(t, dir, c.change)
			expect("after the change", false, true)
			expect("after reading again", false, false)
		})
	}
}

func TestFileThatChangesWhileItIsReadIsReadAgain(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "policy")
	shell(t, dir, "printf half >policy")
	w := watcher[*policer.Policy]{files: []string{path}, load: func() (*policer.Policy, []string, error) {
		text, err := os.ReadFile(path)
		if string(text) == "half" {
			shell(t, dir, "printf whole >policy")
		}
		return &policer.Policy{Rules: []policer.Rule{{Name: string(text)}}}, []string{path}, err
	}}
	if policy, err := w.value(t.Context()); err != nil || policy.Rules[0].Name != "whole" {
		t.Errorf("got %v, %v", policy, err)
	}
}

// A textWatcher follows one file, which starts with "old rows\n".
type textWatcher struct {
	watcher[string]
	t    *testing.T
	dir  string
	path string
}

func newTextWatcher(t *testing.T) *textWatcher {
	w := &textWatcher{t: t, dir: t.TempDir()}
	w.path = filepath.Join(w.dir, "list")
	shell(t, w.dir, "echo old rows >list")
	w.load = func() (string, []string, error) {
		text, err := os.ReadFile(w.path)
		return string(text), []string{w.path}, err
	}
	if _, err := w.value(t.Context()); err != nil {
		t.Fatal(err)
	}
	return w
}

// expectPolls takes what each poll should give, which is "" for no news.
func (w *textWatcher) expectPolls(want ...string) {
	w.t.Helper()
	for i := range want {
		if r, news := w.poll(w.t.Context()); r.value != want[i] || news != (want[i] != "") {
			w.t.Errorf("poll %d gives %+v and %v, want %q", i+1, r, news, want[i])
		}
	}
}

func TestFileThatNeverRestsIsReadAtEachPollButTheFirst(t *testing.T) {
	for name, script := range map[string]string{
		// Two renames may bring the first inode number back.
		"renamed":   "for i in 1 2; do sleep 0.02; echo %d >new; mv new list; done",
		"rewritten": "sleep 0.02; echo %d >list",
	} {
		t.Run(name, func(t *testing.T) {
			w := newTextWatcher(t)
			shell(t, w.dir, fmt.Sprintf(script, 0))
			w.expectPolls("")
			for i := 1; i < 5; i++ {
				shell(t, w.dir, fmt.Sprintf(script, i))
				w.expectPolls(fmt.Sprintln(i))
			}
		})
	}
}

func TestFileIsNotReadWhileItIsOpenForWriting(t *testing.T) {
	for name, before := range map[string]string{"in place": "true", "made anew": "rm list"} {
		t.Run(name, func(t *testing.T) {
			w := newTextWatcher(t)
			shell(t, w.dir, before)
			file, err := os.Create(w.path)
			if err != nil {
				t.Fatal(err)
			}
			fmt.Fprint(file, "rate 5")
			w.expectPolls("", "", "", "")
			if _, err := w.value(t.Context()); !errors.Is(err, unfinishedError(w.path)) {
				t.Errorf("a forced reading gives %v", err)
			}
			fmt.Fprint(file, "00")
			_ = file.Close()
			w.expectPolls("", "rate 500", "")
		})
	}
}

func TestFileThatAScriptFillsRowByRowIsReadWhenItRests(t *testing.T) {
	w := newTextWatcher(t)
	shell(t, w.dir, ": >list")
	for range 4 {
		shell(t, w.dir, "echo a >>list")
		w.expectPolls("")
	}
	w.expectPolls("a\na\na\na\n")
}
