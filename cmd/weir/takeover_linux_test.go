package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/release"
	"github.com/weir/weir/internal/dev/testnet"
)

// The released command attaches, at each hook, and today's takes over.
func TestTakeoverFromTheRelease(t *testing.T) {
	testnet.RequireRoot(t)
	released, err := release.Build()
	if err != nil {
		t.Fatal(err)
	}
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(policy, []byte(`rules:
  - {name: office, match: {src: 192.0.2.0/24, proto: tcp, dport: [22, 8000-8099]}, exempt: true}
  - {name: users, per: src, prefix6: 56, rate: 1/day, burst: 3, overrides: [
      {flow: [203.0.113.1, "2001:db8::/56"], group: ann, rate: 5/day}, {flow: 203.0.113.2, block: true, until: 2099-01-01T00:00:00Z}]}
`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, way := range []struct{ hook, direction, change string }{
		{"xdp", "", "attach eth0 -f " + policy},
		{"tc", "", "set eth0 office --dport 22,8000-8099"},
		{"tc", "--egress", "attach eth0 -f " + policy},
	} {
		pair := testnet.New(t, testnet.Options{})
		run := func(program, line string, status int, says string) string {
			t.Helper()
			var out strings.Builder
			cmd := exec.CommandContext(t.Context(), program, strings.Fields(line+" "+way.direction)...)
			cmd.Stdout, cmd.Stderr = &out, &out
			if err := pair.Host.Run(cmd); cmd.ProcessState.ExitCode() != status || !strings.Contains(out.String(), says) {
				t.Fatalf("%s %s: got %v and\n%swant status %d and %q", program, line, err, &out, status, says)
			}
			return out.String()
		}
		run(released, "attach eth0 --hook "+way.hook+" -f "+policy, 0, "")
		stored := run(released, "show eth0", 0, "group: ann")
		run("weir", "show eth0", 0, stored)
		run("weir", "status eth0", 1, "another table layout")
		run("weir", way.change, 0, "start afresh")
		run("weir", "show eth0", 0, stored)
		run("weir", "status eth0 --json", 0, `"hook": "`+way.hook+`"`)
		run("weir", "detach eth0", 0, "detached")

		run(released, "attach eth0 --block --hook "+way.hook, 0, "")
		run("weir", "detach eth0", 0, "detached")
	}
}
