//go:build linux

package hooks

import (
	"errors"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestOnlyAGRETunnelWithOneRemoteShowsBareIP(t *testing.T) {
	for remote, readable := range map[string]bool{"192.0.2.1": true, "2001:db8::1": true, "": false, "0.0.0.0": false, "239.0.0.1": false} {
		dev := Device{Link: &netlink.Gretun{Remote: net.ParseIP(remote)}, linkType: unix.ARPHRD_IPGRE}
		if ethernet, err := dev.HasEthernet(); ethernet || (err == nil) != readable {
			t.Errorf("remote %q: got %v, %v", remote, ethernet, err)
		}
	}
}

func TestAReadingThatIsAlwaysInterruptedEnds(t *testing.T) {
	t.Parallel()
	attempts := 0
	_, err := Retry(func() (int, error) {
		attempts++
		return 0, []error{ErrStale, netlink.ErrDumpInterrupted}[attempts%2]
	})
	if attempts != maxAttempts || err == nil || errors.Is(err, ErrStale) {
		t.Errorf("got %v after %d attempts", err, attempts)
	}
}
