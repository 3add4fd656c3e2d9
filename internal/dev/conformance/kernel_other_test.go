//go:build !linux

package conformance

import (
	"testing"

	"github.com/weir/weir/policer"
)

func startKernel(t testing.TB, _ *policer.Policy, _ variant) engine {
	t.Skip("the kernel engines need Linux")
	return nil
}
