//go:build linux

package datapath

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/sampler"
)

func TestVerifierAcceptsBansAndCapture(t *testing.T) {
	testnet.RequireRoot(t)
	for _, target := range []Target{{XDP: true}, {Egress: true}} {
		first := Foreign(nil)
		first.WantBans()
		first.WantCapture(sampler.Selection{Verdicts: 0b1001, Rule: "r0", PerSecond: 1})
		d, err := Load(policyOf(t, verifiedRules[:1]...), target, first)
		if verifier := (*ebpf.VerifierError)(nil); errors.As(err, &verifier) {
			t.Fatalf("%+v: %-12v", target, verifier)
		} else if err != nil {
			t.Fatal(err)
		}
		defer d.Close()
		info, err := d.Program().Info()
		if err != nil {
			t.Fatal(err)
		}
		// They must leave most of the verifier's million to the policy.
		if steps, _ := info.VerifiedInstructions(); steps > 150_000 {
			t.Errorf("%+v: the verifier took %d steps", target, steps)
		} else {
			t.Logf("%+v: %d steps", target, steps)
		}
	}
}
