package loader_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func TestWaitForAnotherWriterCanBeEnded(t *testing.T) {
	host := testnet.New(t, testnet.Options{}).Host
	policy := &policer.Policy{Rules: []policer.Rule{{Name: "all", Block: true}}}
	err := host.Do(func() error {
		writer, err := loader.Attach(testnet.Device, policy, loader.Options{})
		if err != nil {
			return err
		}
		defer writer.Close()
		waiter, err := loader.Open(testnet.Device, loader.Ingress)
		if err != nil {
			return err
		}
		return writer.Update(func(*policer.Policy) error {
			cancel := func(string, time.Duration) error { return context.Canceled }
			if _, err := loader.Attach(testnet.Device, policy, loader.Options{OnWait: cancel}); !errors.Is(err, context.Canceled) {
				t.Errorf("Attach, cancelled by OnWait: %v", err)
			}
			waiter.OnWait(func(string, time.Duration) error { return waiter.Close() })
			if err := waiter.Detach(); !errors.Is(err, os.ErrClosed) {
				t.Errorf("Detach, closed while it waits: %v", err)
			}
			return nil
		})
	})
	if err != nil {
		t.Fatal(err)
	}
}
