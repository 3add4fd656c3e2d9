//go:build linux && guest

package datapath

import (
	"os"
	"testing"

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
	for name, lane := range map[string]string{"called": heavyLanes["totals"], "inline": lightLane} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			info, err := loadWithEverything(t, worstPolicy(t, lane), Target{}).Program().Info()
			noError(t, err)
			if size, err := info.JitedSize(); err != nil || size == 0 {
				t.Errorf("the machine code has %d bytes: %v", size, err)
			}
		})
	}
}
