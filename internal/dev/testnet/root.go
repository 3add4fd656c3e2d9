package testnet

import (
	"os"
	"runtime"
	"testing"
)

// RequireRoot skips the test unless it runs as root on Linux.
func RequireRoot(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("needs root on Linux, to load BPF programs and make network namespaces")
	}
}
