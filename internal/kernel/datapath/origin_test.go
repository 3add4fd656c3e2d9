//go:build linux

package datapath

import (
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

// The fixture is the start of the map's value, and zeros follow.
func TestOriginOfVersion1StillOpens(t *testing.T) {
	testnet.RequireRoot(t)
	fixture, err := os.ReadFile("testdata/origin-v1.bin")
	if err != nil {
		t.Fatal(err)
	}
	o, err := NewOriginMap()
	if err != nil {
		t.Fatal(err)
	}
	defer o.Close()
	get := func() (Origin, error) {
		value := make([]byte, o.m.ValueSize())
		copy(value, fixture)
		if err := o.m.Put(uint32(0), value); err != nil {
			t.Fatal(err)
		}
		return o.Get()
	}
	if got, err := get(); err != nil || got != (Origin{"/var/lib/weir/weir.db", 0x1122334455667788, 42}) {
		t.Errorf("got %+v and %v", got, err)
	}
	fixture[0]++
	if _, err := get(); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("a later version gives the error %v", err)
	}
}
