package service

import (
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
					if got := w.changed(); got != want[poll] {
						t.Errorf("poll %d %s: changed is %v", poll+1, when, got)
					}
				}
			}
			_, _ = w.value(t.Context())
			expect("before the change", false, false)
			shell(t, dir, c.change)
			expect("after the change", false, true)
			_, _ = w.value(t.Context())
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
