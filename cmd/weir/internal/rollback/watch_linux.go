package rollback

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// checkEvery is how soon a watchdog ends after the change is confirmed.
const checkEvery = 100 * time.Millisecond

// Watch is the watchdog's main function.
func Watch() error {
	// A login manager that ends a dead session's processes sends SIGTERM, and SIGHUP with it.
	// Nobody will confirm then, and SIGKILL comes next, so the time is up at once.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)

	var o order
	if err := gob.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("this command is for weir's own use, by --confirm: %w", err)
	}
	t, err := ticketFor(o.Index, loader.Direction(o.Direction))
	if err != nil {
		return err
	}
	file := os.NewFile(3, t.path())
	defer file.Close()
	fmt.Fprintln(os.Stdout)
	_, _ = io.Copy(io.Discard, os.Stdin)

	deadline := time.Now().Add(o.Wait)
	_, _ = file.WriteString(deadline.Format(time.RFC3339Nano))
	for t.is(file) && ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(min(checkEvery, time.Until(deadline)))
	}
	if !t.is(file) || !t.take() {
		return nil
	}
	dev, err := o.undo()
	report(dev, loader.Direction(o.Direction), err)
	return err
}

// undo returns the interface's name, which may have changed.
func (o order) undo() (dev string, err error) {
	link, err := netlink.LinkByIndex(o.Index)
	if err != nil {
		return fmt.Sprintf("interface %d", o.Index), err
	}
	dev = link.Attrs().Name
	a, err := loader.Open(dev, loader.Direction(o.Direction))
	if err != nil {
		return dev, err
	}
	defer a.Close()
	if len(o.Previous) == 0 {
		return dev, a.Detach()
	}
	return dev, a.Update(func(p *policer.Policy) error {
		*p = policer.Policy{}
		return p.UnmarshalBinary(o.Previous)
	})
}

// report leaves a line in the run folder, because the watchdog has no terminal.
func report(dev string, d loader.Direction, failure error) {
	log, err := rundir.System.Open("rollback.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return
	}
	defer log.Close()
	outcome := "undid a change that was not confirmed"
	if failure != nil {
		outcome = "could not undo a change that was not confirmed: " + failure.Error()
	}
	fmt.Fprintf(log, "%s %s %v: %s\n", time.Now().Format(time.RFC3339), dev, d, outcome)
}
