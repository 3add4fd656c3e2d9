package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

// wantSameOnEveryEngine compares all that a replay prints and writes.
func wantSameOnEveryEngine(t *testing.T, args ...string) {
	t.Helper()
	testnet.RequireRoot(t)
	want := map[string][]byte{}
	for _, engine := range []string{"userspace", "xdp", "tc"} {
		folder := t.TempDir()
		in := func(name string) string { return filepath.Join(folder, name) }
		outputs := []string{"--json", "--trace", in("trace"), "-w", in("passed"), "--dropped", in("dropped")}
		printed, err := exec.Command("weir", slices.Concat([]string{"replay", "--engine", engine}, outputs, args)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", engine, err, printed)
		}
		got := map[string][]byte{"result": printed}
		for _, name := range []string{"trace", "passed", "dropped"} {
			got[name], err = os.ReadFile(in(name))
			if err != nil {
				t.Fatal(err)
			}
		}
		if engine == "userspace" {
			want = got
		}
		for name := range want {
			if !bytes.Equal(got[name], want[name]) {
				t.Errorf("%s: the %s file differs from that of userspace", engine, name)
			}
		}
	}
	if trace := string(want["trace"]); !strings.Contains(trace, ",drop,") || !strings.Contains(trace, ",pass,") {
		t.Error("the policy must drop some packets and pass others, or the comparison shows little")
	}
}

func TestEnginesReplayEveryActionAlike(t *testing.T) {
	wantSameOnEveryEngine(t, "../../testdata/awkward.pcapng", "../../testdata/link-sll2.pcap",
		"-f", "../../testdata/actions.yaml", "--mtu", "1500", "--rule", "quic", "--sweep", "1pps")
}

func TestEnginesReplayWholeCapturesAlike(t *testing.T) {
	for _, path := range append(publicCaptures(t, "web-browsing-http-dns.pcap"), "../../testdata/demo.pcap") {
		wantSameOnEveryEngine(t, path, "--per", "flow", "--rate", "20pps")
	}
}

func TestEnginesReplayWrappedPacketsAlike(t *testing.T) {
	wantSameOnEveryEngine(t, "../../testdata/mirror.pcap", "--mirrored", "--per", "src", "--rate", "40pps")
	wantSameOnEveryEngine(t, "../../testdata/link-nflog.pcap", "../../testdata/router.pcap",
		"--only-interface", "2", "-f", "../../testdata/actions.yaml")
}

func TestEnginesTellACapturesInterfacesApartAlike(t *testing.T) {
	wantSameOnEveryEngine(t, "../../testdata/router.pcap", "../../testdata/awkward.pcapng", "--per", "interface", "--rate", "40pps")
}

func TestAKernelEngineWithoutPrivilegesPointsToTheDefault(t *testing.T) {
	args := []string{"weir", "replay", "../../testdata/demo.pcap", "--block", "--engine", "xdp"}
	if os.Geteuid() == 0 {
		testnet.RequirePrograms(t, "setpriv")
		args = append([]string{"setpriv", "--bounding-set=-sys_admin,-net_admin"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != exitFailed || !bytes.Contains(out, []byte("leave --engine out")) {
		t.Errorf("%v: %s", cmd.ProcessState, out)
	}
}
