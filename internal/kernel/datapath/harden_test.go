//go:build linux && guest

package datapath

import (
	"os"
	"testing"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/guest"
)

// Constant blinding makes three instructions of one. Where a jump then no longer reaches, the kernel
// refuses the program or interprets it.
func TestTheWorstCaseIsCompiledUnderHardening(t *testing.T) {
	if !guest.IsInside() {
		t.Skip("the setting holds for the whole machine")
	}
	const setting = "/proc/sys/net/core/bpf_jit_harden"
	noError(t, os.WriteFile(setting, []byte("2"), 0))
	t.Cleanup(func() { noError(t, os.WriteFile(setting, []byte("0"), 0)) })
	for name, load := range map[string]func(*testing.T) *Datapath{
		"called": func(t *testing.T) *Datapath {
			return loadWithEverything(t, worstPolicy(t, heavyLanes["totals"]), Target{}, compile.Lanes)
		},
		"inline": loadLongestInline,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			info, err := load(t).Program().Info()
			noError(t, err)
			if size, err := info.JitedSize(); err != nil || size == 0 {
				t.Errorf("the machine code has %d bytes: %v", size, err)
			}
		})
	}
}
