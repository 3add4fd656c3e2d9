package service

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestLinkWatchOutlivesLostEvents(t *testing.T) {
	host := testnet.New(t, testnet.Options{}).Host
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var watch *linkWatch
	must(host.Do(func() (err error) { watch, err = subscribeToLinks(); return err }))
	defer watch.socket.Close()
	must(watch.socket.SetReceiveBufferSize(1, false))
	for mtu := 1000; mtu < 1100; mtu++ {
		must(host.Netlink.LinkSetMTU(host.Link, mtu))
	}

	go watch.relay()
	for range 10 {
		select {
		case <-watch.changed:
		case <-time.After(30 * time.Second):
			t.Fatal("no news after the socket overflowed")
		}
		must(host.Netlink.LinkSetDown(host.Link))
		must(host.Netlink.LinkSetUp(host.Link))
	}
}
